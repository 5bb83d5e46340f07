# What `find_package(tilewright)` finds: the component `cpp`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS tilewright EXPORT tilewright-targets
        ARCHIVE COMPONENT cpp
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/tilewright TYPE INCLUDE COMPONENT cpp)
install(EXPORT tilewright-targets NAMESPACE tilewright:: DESTINATION ${config_dir} COMPONENT cpp)
install(FILES cmake/tilewright-config.cmake ${PROJECT_BINARY_DIR}/tilewright-config-version.cmake
        DESTINATION ${config_dir} COMPONENT cpp)
