/* What the headers of all exported Tilewright kernels share. Valid C99 and C++. */
#ifndef TILEWRIGHT_EXPORT_H
#define TILEWRIGHT_EXPORT_H

#include <stdint.h>

/* What a call returns. The numbers never change. */
enum {
  TW_OK = 0,
  TW_TYPE_ERROR = 1,  /* a tensor is null, is on the wrong kind of device, or has the wrong type */
  TW_VALUE_ERROR = 2, /* a shape, stride or overlap is wrong, or an assertion of the kernel's failed */
  TW_INDEX_ERROR = 3, /* a run-time index is outside its axis */
  TW_OUT_OF_MEMORY = 4,
  TW_UNSUPPORTED_CPU = 5, /* it can run none of the targets that were exported */
  TW_INTERNAL_ERROR = 6,
  TW_DEVICE_ERROR = 7 /* there is no GPU that can run it, or CUDA has failed */
};

#if defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

/* Without DLPack's own header, as much of its layout as a call needs. */
#ifndef DLPACK_DLPACK_H_
/* NOLINTBEGIN(modernize-use-using) */
enum { kDLCPU = 1, kDLCUDA = 2 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 };
enum {
  kDLFloat8_e3m4 = 7,
  kDLFloat8_e4m3 = 8,
  kDLFloat8_e4m3b11fnuz = 9,
  kDLFloat8_e4m3fn = 10,
  kDLFloat8_e4m3fnuz = 11,
  kDLFloat8_e5m2 = 12,
  kDLFloat8_e5m2fnuz = 13,
  kDLFloat8_e8m0fnu = 14
};

typedef struct {
  int32_t device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* in elements; null for row-major */
  uint64_t byte_offset;
} DLTensor;
/* NOLINTEND(modernize-use-using) */
#endif

#endif
