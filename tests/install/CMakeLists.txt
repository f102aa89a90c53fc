find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_Interpreter_FOUND OR NOT WARPVERBS_INSTALL OR NOT TARGET warpverbs_cli OR WARPVERBS_SANITIZE)
  return()
endif()

include(GNUInstallDirs)
foreach(suite Project Exports Command Deb)
  add_test(NAME install.${suite}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/install_test.py ${PROJECT_BINARY_DIR} ${suite})
  # Each install writes its manifest into the build folder.
  set_tests_properties(install.${suite} PROPERTIES TIMEOUT 300 LABELS install SKIP_RETURN_CODE 77
                       RESOURCE_LOCK manifest)
endforeach()
set_property(TEST install.Project APPEND PROPERTY LABELS compiles)
