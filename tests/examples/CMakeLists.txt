find_package(Python3 3.10 COMPONENTS Interpreter)
if(TARGET jacobi AND Python3_Interpreter_FOUND)
  add_test(NAME examples.under_mpirun
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.py
                   $<TARGET_FILE_DIR:jacobi> ${MPIEXEC_EXECUTABLE})
  set_tests_properties(examples.under_mpirun PROPERTIES TIMEOUT 600 LABELS examples
                                                        SKIP_RETURN_CODE 77)
endif()

if(WARPVERBS_HAVE_CUDA AND Python3_Interpreter_FOUND)
  add_test(NAME examples.readme
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/readme_test.py ${CMAKE_COMMAND}
                   "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}" -DCMAKE_CUDA_ARCHITECTURES=75
                   -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER})
  set_tests_properties(examples.readme PROPERTIES TIMEOUT 300 LABELS examples)
endif()
