/* Calls an exported kernel on arrays in files, which it maps, so that what the kernel writes lands there.
 * The build defines HEADER, KERNEL, ERROR and ARGUMENTS, an expression of argv for each parameter. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include HEADER

/* A row-major array, as exported.py writes it. */
struct File {
  int64_t code, bits, rank, shape[13];
  char data[];
};

static const DLTensor* tensor(const char* path) {
  const int descriptor = open(path, O_RDWR);
  const off_t size = lseek(descriptor, 0, SEEK_END);
  struct File* file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  DLTensor* view = malloc(sizeof *view);
  if (file == MAP_FAILED || view == NULL) {
    perror(path);
    exit(1);
  }
  *view = (DLTensor){.data = file->data,
                     .device = {kDLCPU, 0},
                     .ndim = file->rank,
                     .dtype = {file->code, file->bits, 1},
                     .shape = file->shape};
  return view;
}

int main(int argc, char** argv) {
  const int status = KERNEL(ARGUMENTS);
  if (status != TW_OK) fprintf(stderr, "%s\n", ERROR());
  return status;
}
