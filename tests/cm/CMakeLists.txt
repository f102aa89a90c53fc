wv_test(cm wv_cm wv_wire)
target_compile_definitions(cm_test PRIVATE CAPTURES="${PROJECT_SOURCE_DIR}/tests/data/captures")
