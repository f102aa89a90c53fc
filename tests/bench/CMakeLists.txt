# The suite is Python, so the sanitizers would have nothing new to check.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(WARPVERBS_SANITIZE OR NOT TARGET warpverbs_cli OR NOT TARGET socket_floor OR NOT Python3_Interpreter_FOUND)
  return()
endif()

foreach(name IN ITEMS figures suite)
  add_test(NAME bench.${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py
                                      $<TARGET_FILE_DIR:warpverbs_cli>)
  set_tests_properties(bench.${name} PROPERTIES TIMEOUT 300 LABELS bench)
endforeach()
