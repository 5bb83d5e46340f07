# The kernel that was exported to EXPORT, whose name is KERNEL, and a driver that passes it ARGUMENTS.
cmake_minimum_required(VERSION 3.25)
project(driver LANGUAGES C CXX)

add_subdirectory(${EXPORT} kernel)
add_executable(driver driver.c)
target_link_libraries(driver PRIVATE ${KERNEL})
target_compile_definitions(driver PRIVATE HEADER="${KERNEL}.h" KERNEL=${KERNEL} ERROR=${KERNEL}_error
                                          ARGUMENTS=${ARGUMENTS})
# The kernels are what differs between processors, and optimising the rest would double the time.
set_source_files_properties(${EXPORT}/runtime.cpp ${EXPORT}/interface.cpp DIRECTORY ${EXPORT} PROPERTIES COMPILE_OPTIONS -O0)
