# `cmake --install` and `cpack`. The installed tree can be moved as a whole.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(made ${PROJECT_BINARY_DIR}/packaging)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warpverbs)
add_custom_target(installed)  # Builds all that is installed, and nothing else.

# wv_install(TARGET ARGUMENT...), if this build has that target.
function(wv_install target)
  if(TARGET ${target})
    add_dependencies(installed ${target})
    # Dependencies outside the system's folders, as in a conda environment, must still be found.
    # Were the build's path another, CMake would pad it with entries that mean the current folder.
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                          BUILD_WITH_INSTALL_RPATH ON)
    install(TARGETS ${target} ${ARGN})
  endif()
endfunction()

wv_install(warpverbs EXPORT warpverbs INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(feature packets storage)
  if(TARGET warpverbs_${feature})
    install(TARGETS warpverbs_${feature} EXPORT warpverbs)
  endif()
endforeach()
wv_install(warpverbs_mpi EXPORT warpverbs-mpi)
wv_install(warpverbs_cli)
foreach(target wv_ibverbs wv_ibverbs_unversioned wv_rdmacm wv_rdmacm_unversioned wv_overlay)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
  # Out of the loader's way: only `warpverbs run` may put these before the system's libraries.
  wv_install(${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/warpverbs)
endforeach()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
if(TARGET warpverbs_cli)
  install(FILES ${packaging}/completion.bash RENAME warpverbs
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

install(EXPORT warpverbs NAMESPACE warpverbs:: FILE library.cmake DESTINATION ${package_folder})
if(TARGET warpverbs_mpi)
  install(EXPORT warpverbs-mpi NAMESPACE warpverbs:: FILE mpi.cmake DESTINATION ${package_folder})
endif()
# Every later release runs what was written for an earlier one.
write_basic_package_version_file(${made}/warpverbsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${packaging}/warpverbsConfig.cmake ${made}/warpverbsConfigVersion.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH includes_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${packaging}/warpverbs.pc.in ${made}/warpverbs.pc @ONLY)
install(FILES ${made}/warpverbs.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The warpverbs maintainers")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libibverbs1, ibverbs-providers, libopenmpi-dev, libfmt-dev")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/triggers)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
  include(CPack)
endif()
