wv_test(cm wv_cm wv_wire)
target_compile_definitions(cm_test PRIVATE CAPTURES="${PROJECT_SOURCE_DIR}/tests/data/captures")
set_target_properties(cm_test PROPERTIES UNITY_BUILD ${WARPVERBS_PRECOMPILE})
