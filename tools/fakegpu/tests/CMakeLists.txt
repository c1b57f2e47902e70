add_executable(fakegpu_tests
  capture_test.cc collective_test.cc creation_test.cc device_test.cc fault_test.cc
  network_test.cc overlay_test.cc processes.cc ranks.cc reentry_test.cc stream_test.cc
  teardown_test.cc transfer_test.cc version_test.cc)
target_link_libraries(fakegpu_tests PRIVATE
  fakegpu_cuda fakegpu_cudart fakegpu_nccl GTest::gtest_main Threads::Threads)
target_compile_definitions(fakegpu_tests PRIVATE
  OVERLAY_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/../overlay.py"
  LIBRARY_DIRECTORY="$<TARGET_FILE_DIR:fakegpu_nccl>")
# Optimizing would double the time to compile, and gain nothing.
target_compile_options(fakegpu_tests PRIVATE -O0)
# RPATH rather than RUNPATH, so that NVIDIA's libraries in LD_LIBRARY_PATH do not win.
target_link_options(fakegpu_tests PRIVATE LINKER:--disable-new-dtags)
add_dependencies(fakegpu_tests fakegpu_cublas fakegpu_cublasLt)

gtest_discover_tests(fakegpu_tests TEST_PREFIX fakegpu. DISCOVERY_MODE PRE_TEST
  PROPERTIES TIMEOUT 120)
