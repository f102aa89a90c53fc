find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_Interpreter_FOUND OR WARPVERBS_SANITIZE)
  return()
endif()

if(TARGET warpverbs_cli)
  add_test(NAME docs.words COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/words_test.py
                                   $<TARGET_FILE:warpverbs_cli>)
  set_tests_properties(docs.words PROPERTIES TIMEOUT 120 LABELS docs)
endif()

if(WARPVERBS_HAVE_CUDA AND TARGET warpverbs::mpi)
  add_test(NAME docs.code
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/code_test.py ${CMAKE_COMMAND}
                   "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}" -DCMAKE_CUDA_ARCHITECTURES=75-virtual
                   -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER})
  set_tests_properties(docs.code PROPERTIES TIMEOUT 300 LABELS "docs;compiles")
endif()
