/* Runs the exported indexer at several sizes, and checks it against a plain loop in double precision. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tw_indexer.h"

/* Fixed by the export. The numbers of queries and keys are not. */
enum { HEADS = 64, WIDTH = 128 };

static const DLDataType BFLOAT16 = {kDLBfloat, 16, 1}, FLOAT32 = {kDLFloat, 32, 1}, INT32 = {kDLInt, 32, 1};

static void* allocate(int64_t count, size_t size) {
  void* memory = calloc((size_t)count + 1, size);
  if (memory == NULL) {
    fputs("out of memory\n", stderr);
    exit(EXIT_FAILURE);
  }
  return memory;
}

static void require(int status) {
  if (status == TW_OK) return;
  fprintf(stderr, "error %d: %s\n", status, tw_indexer_error());
  exit(EXIT_FAILURE);
}

/* With no strides, a tensor is row-major. */
static DLTensor tensor(void* data, DLDataType dtype, int32_t ndim, int64_t* shape) {
  const DLTensor described = {
      .data = data, .device = {kDLCPU, 0}, .ndim = ndim, .dtype = dtype, .shape = shape};
  return described;
}

static float uniform(void) { return (float)(2.0 * rand() / RAND_MAX - 1); }

/* A bfloat16 is the upper half of a float. */
static uint16_t* random_bfloat16(int64_t count) {
  uint16_t* items = allocate(count, sizeof *items);
  for (int64_t i = 0; i < count; ++i) {
    const float x = uniform();
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    items[i] = (uint16_t)(bits >> 16);
  }
  return items;
}

static double widen(uint16_t item) {
  const uint32_t bits = (uint32_t)item << 16;
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static double score(const uint16_t* query, const uint16_t* key, const float* weights) {
  double total = 0;
  for (int h = 0; h < HEADS; ++h) {
    double product = 0;
    for (int d = 0; d < WIDTH; ++d) product += widen(query[h * WIDTH + d]) * widen(key[d]);
    total += fmax(product, 0) * weights[h];
  }
  return total;
}

static int descending(const void* a, const void* b) {
  const double x = *(const double*)a, y = *(const double*)b;
  return (x < y) - (x > y);
}

/* Whether `best` names distinct keys, each with the score that is due at its rank, and then -1. Scores within
 * float32's rounding of each other may come in either order. */
static int is_right(const int32_t* best, int64_t top, const double* scores, int64_t keys) {
  double* ranked = allocate(keys, sizeof *ranked);
  char* seen = allocate(keys, 1);
  memcpy(ranked, scores, (size_t)keys * sizeof *ranked);
  qsort(ranked, (size_t)keys, sizeof *ranked, descending);
  const double tolerance = keys > 0 ? 1e-5 * fmax(fabs(ranked[0]), fabs(ranked[keys - 1])) : 0;
  int right = 1;
  for (int64_t rank = 0; rank < top && right; ++rank) {
    const int32_t key = best[rank];
    right = rank >= keys
                ? key == -1
                : key >= 0 && key < keys && !seen[key]++ && fabs(scores[key] - ranked[rank]) <= tolerance;
  }
  free(ranked);
  free(seen);
  return right;
}

static int run(int64_t queries, int64_t keys) {
  uint16_t* q = random_bfloat16(queries * HEADS * WIDTH);
  uint16_t* k = random_bfloat16(keys * WIDTH);
  float* w = allocate(queries * HEADS, sizeof *w);
  for (int64_t i = 0; i < queries * HEADS; ++i) w[i] = uniform();

  int64_t q_shape[] = {queries, HEADS, WIDTH}, k_shape[] = {keys, WIDTH}, w_shape[] = {queries, HEADS};
  const DLTensor q_tensor = tensor(q, BFLOAT16, 3, q_shape);
  const DLTensor k_tensor = tensor(k, BFLOAT16, 2, k_shape);
  const DLTensor w_tensor = tensor(w, FLOAT32, 2, w_shape);

  /* Ask for the result's shape, allocate it, and call. */
  int64_t best_shape[2];
  require(tw_indexer_shapes(&q_tensor, &k_tensor, &w_tensor, best_shape));
  const int64_t top = best_shape[1];
  int32_t* best = allocate(queries * top, sizeof *best);
  const DLTensor best_tensor = tensor(best, INT32, 2, best_shape);
  require(tw_indexer(&q_tensor, &k_tensor, &w_tensor, &best_tensor));

  double* scores = allocate(keys, sizeof *scores);
  int right = 1;
  for (int64_t t = 0; t < queries; ++t) {
    for (int64_t s = 0; s < keys; ++s) scores[s] = score(q + t * HEADS * WIDTH, k + s * WIDTH, w + t * HEADS);
    right &= is_right(best + t * top, top, scores, keys);
  }
  printf("t = %ld, s = %ld: %s\n", (long)queries, (long)keys, right ? "right" : "WRONG");
  free(q);
  free(k);
  free(w);
  free(best);
  free(scores);
  return right;
}

/* A mistake gives a status and a message, and never ends the program. Here the keys are too narrow. */
static int refuses_a_mistake(void) {
  int64_t q_shape[] = {0, HEADS, WIDTH}, k_shape[] = {0, WIDTH / 2}, w_shape[] = {0, HEADS};
  const DLTensor q = tensor(NULL, BFLOAT16, 3, q_shape);
  const DLTensor k = tensor(NULL, BFLOAT16, 2, k_shape);
  const DLTensor w = tensor(NULL, FLOAT32, 2, w_shape);
  const int status = tw_indexer_shapes(&q, &k, &w, NULL);
  printf("a mistake gives error %d: %s\n", status, tw_indexer_error());
  return status == TW_VALUE_ERROR;
}

int main(void) {
  const int right = run(1, 16384) & run(5, 3001) & run(3, 100) & run(2, 0) & run(0, 7) & refuses_a_mistake();
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
