# With no path to the stand-ins, so that the tests can put NVIDIA's NCCL under it too.
function(add_extension name library)
  add_library(test_${name} MODULE harness/${name}.cpp)
  target_link_libraries(test_${name} PRIVATE ${library})
  target_link_options(test_${name} PRIVATE LINKER:--no-as-needed)
  set_target_properties(test_${name} PROPERTIES SKIP_BUILD_RPATH ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()
add_extension(extension fakegpu_nccl)
add_extension(runtime_extension fakegpu_cudart)

add_library(test_driver_audit MODULE harness/driver_audit.cpp)
set_target_properties(test_driver_audit PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# For test_loader.py and test_unloading.py. Any further arguments are libraries that it links.
function(add_loader_helper name source)
  add_library(test_${name} SHARED harness/${source}.cpp)
  target_link_libraries(test_${name} PRIVATE ${ARGN} ${CMAKE_DL_LIBS} Threads::Threads)
  target_link_options(test_${name} PRIVATE LINKER:--no-as-needed)
  set_target_properties(test_${name} PROPERTIES SKIP_BUILD_RPATH ON
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()
add_loader_helper(asker asker)
add_loader_helper(asker_with_nccl asker fakegpu_nccl)
add_loader_helper(asker_beside_nccl asker test_asker fakegpu_nccl)
add_loader_helper(early_hooks early_hooks)
add_loader_helper(other_preload other_preload)
add_loader_helper(other_dlsym other_dlsym)
add_loader_helper(tiny_nccl tiny_nccl)
target_compile_options(test_tiny_nccl PRIVATE -fsemantic-interposition)
add_loader_helper(late_asker late_asker)
add_loader_helper(late_asker_with_nccl late_asker test_tiny_nccl)
add_loader_helper(late_asker_beside_nccl asker test_late_asker test_tiny_nccl)
add_loader_helper(linked_caller linked_caller fakegpu_nccl)

add_executable(native_rank harness/native_rank.cpp)
target_link_libraries(native_rank PRIVATE fakegpu_cudart fakegpu_nccl)
target_compile_options(native_rank PRIVATE -g)
target_link_options(native_rank PRIVATE LINKER:--build-id)

add_library(unwinding_nccl SHARED harness/unwinding_nccl.cpp)
target_link_libraries(unwinding_nccl PRIVATE fakegpu_nccl)
add_executable(unwinding_host harness/unwinding_host.cpp)
target_link_libraries(unwinding_host PRIVATE unwinding_nccl fakegpu_cudart fakegpu_nccl)
set_target_properties(unwinding_nccl unwinding_host PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(probe harness/probe.cpp)
target_link_libraries(probe PRIVATE hangsight_watcher)
target_compile_options(probe PRIVATE -O0)
set_target_properties(native_rank probe PROPERTIES SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(unit_tests
  unit/alignment_test.cpp unit/cycle_test.cpp unit/graph_test.cpp
  unit/history_test.cpp unit/journal_test.cpp unit/link_test.cpp unit/membership_test.cpp
  unit/oom_kills_test.cpp unit/proof_test.cpp unit/report_test.cpp unit/scene.cpp
  unit/settings_test.cpp unit/stacks_test.cpp)
target_link_libraries(unit_tests PRIVATE hangsight_watcher GTest::gtest_main)
target_include_directories(unit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(unit_tests PRIVATE -O0)
set_target_properties(unit_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
gtest_discover_tests(unit_tests TEST_PREFIX unit. DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

find_package(CLI11 REQUIRED)
add_executable(property_test
  property/cluster.cpp property/cycles.cpp property/fault.cpp property/generator.cpp
  property/journal_writer.cpp property/judge.cpp property/main.cpp property/matching.cpp
  property/oracle.cpp property/plan.cpp property/program.cpp property/tally.cpp property/trial.cpp
  property/watchers.cpp ${PROJECT_SOURCE_DIR}/shim/stream_order.cpp)
target_link_libraries(property_test PRIVATE hangsight_watcher nvidia_headers CLI11::CLI11)
target_include_directories(property_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR})
set_target_properties(property_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME property.first_seeds COMMAND property_test 1 1500)
set_tests_properties(property.first_seeds PROPERTIES TIMEOUT 300)
