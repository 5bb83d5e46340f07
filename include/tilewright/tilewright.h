// The whole public API: build a kernel, compile it, run it.
#pragma once

#include "tilewright/builder.h"
#include "tilewright/control.h"
#include "tilewright/dtype.h"
#include "tilewright/error.h"
#include "tilewright/index.h"
#include "tilewright/kernel.h"
#include "tilewright/ops.h"
#include "tilewright/tensor.h"
#include "tilewright/threads.h"
