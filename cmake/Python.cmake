# The extension module tilewright._core: the component `python`.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED HINTS "${Python_SITELIB}/nanobind/cmake")

file(GLOB bindings CONFIGURE_DEPENDS src/bindings/*.cpp)
# NOMINSIZE, because the call of a small kernel spends most of its time in these files.
nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
tilewright_configure(_core)
target_link_libraries(_core PRIVATE tilewright Python::NumPy)
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

install(TARGETS _core LIBRARY DESTINATION tilewright COMPONENT python)
