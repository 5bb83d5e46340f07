// The tile instructions that generated kernels are made of. No file here includes a system header, because
// those take longer to compile than a kernel does. Nested namespaces are private to the library.
#pragma once

#include "abi.h"
#include "arithmetic.h"
#include "convert.h"
#include "decoded_floats.h"
#include "decoded_integers.h"
#include "dot_products.h"
#include "launch.h"
#include "load_store.h"
#include "lookup.h"
#include "matmul.h"
#include "pack.h"
#include "reduce.h"
#include "scalar.h"
#include "scan.h"
#include "sort.h"
#include "stream.h"
#include "top_k.h"
#include "transcendental.h"
#include "transpose.h"
#include "vec.h"
