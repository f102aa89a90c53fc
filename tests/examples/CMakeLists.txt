find_package(Python3 3.10 COMPONENTS Interpreter)
if(TARGET jacobi AND Python3_Interpreter_FOUND)
  add_test(NAME examples.under_mpirun
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.py
                   $<TARGET_FILE_DIR:jacobi> ${MPIEXEC_EXECUTABLE})
  set_tests_properties(examples.under_mpirun PROPERTIES TIMEOUT 600 LABELS examples
                                                        SKIP_RETURN_CODE 77)
endif()
