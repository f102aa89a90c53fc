# The Python package's extension module. pip builds it through pyproject.toml, and then everything
# is installed inside the package's folder.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(wv_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN warpverbs
                    ${sources})
get_target_property(nanobind_library wv_python LINK_LIBRARIES)
target_compile_options(${nanobind_library} PRIVATE -w)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ${WARPVERBS_PRECOMPILE}
                      UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(wv_python PRIVATE warpverbs ${CMAKE_DL_LIBS})
target_compile_definitions(wv_python PRIVATE WARPVERBS_VERSION="${PROJECT_VERSION}"
                           WARPVERBS_HAVE_PACKETS=$<TARGET_EXISTS:wv_packets>)
target_compile_options(wv_python PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# With an RPATH, unlike a RUNPATH, the interpreter's own counts too. Conda's then supplies the
# libstdc++ that its PyTorch needs, whichever is imported first.
target_link_options(wv_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(wv_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN/lib
                      UNITY_BUILD ${WARPVERBS_PRECOMPILE} UNITY_BUILD_BATCH_SIZE 0)

if(SKBUILD)
  add_dependencies(installed wv_python)
  install(TARGETS wv_python DESTINATION .)
  # A wheel cannot hold links, and a process must not load two copies of the library.
  get_target_property(soversion warpverbs SOVERSION)
  set_target_properties(warpverbs PROPERTIES VERSION ${soversion})
  install(CODE "file(REMOVE \"\${CMAKE_INSTALL_PREFIX}/lib/libwarpverbs.so\")
                file(WRITE \"\${CMAKE_INSTALL_PREFIX}/lib/libwarpverbs.so\"
                     \"INPUT(libwarpverbs.so.${soversion})\n\")")
else()
  # The C++ side of bench/python/calls.py.
  add_executable(python_calls ${PROJECT_SOURCE_DIR}/bench/python/calls.cpp)
  target_link_libraries(python_calls PRIVATE warpverbs ${CMAKE_DL_LIBS})
  target_compile_definitions(python_calls PRIVATE WARPVERBS_HAVE_PACKETS=$<TARGET_EXISTS:wv_packets>)
  if(WARPVERBS_HAVE_CUDA)
    # The tests compile this themselves. It is here for the compiler's warnings and clang-tidy.
    add_library(emulated_driver OBJECT EXCLUDE_FROM_ALL
                ${PROJECT_SOURCE_DIR}/tests/python/emulated_driver.cpp)
    target_link_libraries(emulated_driver PRIVATE wv_headers)
    target_include_directories(emulated_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_include_directories(emulated_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  endif()
endif()
