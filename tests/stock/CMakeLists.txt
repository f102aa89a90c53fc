# The distribution's own programs, under `warpverbs run`. They cannot load a sanitized library.
find_package(Python3 3.10 COMPONENTS Interpreter)
if(WARPVERBS_SANITIZE OR NOT TARGET warpverbs_cli OR NOT TARGET wv_rdmacm OR NOT Python3_Interpreter_FOUND)
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script IN LISTS scripts)
  get_filename_component(name ${script} NAME_WE)
  string(REGEX REPLACE "_test$" "" name ${name})
  add_test(NAME stock.${name} COMMAND Python3::Interpreter -B ${script} $<TARGET_FILE_DIR:warpverbs_cli>)
  set_tests_properties(stock.${name} PROPERTIES TIMEOUT 600 LABELS stock SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(stock.soft_roce stock.two_hosts PROPERTIES LABELS "stock;privileged")
set_tests_properties(stock.perftest PROPERTIES RUN_SERIAL ON)  # It keeps every core busy.
