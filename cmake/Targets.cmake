# The flags of the x86 targets, as src/backends/cpu/targets.cpp has them.
set(TILEWRIGHT_FLAGS_avx2 -mtune=skylake -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
set(TILEWRIGHT_FLAGS_avx512 ${TILEWRIGHT_FLAGS_avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw
    -mprefer-vector-width=512)
