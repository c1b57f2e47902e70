# What only the benchmarks need is left out of the default build.
add_custom_target(benchmarks)

# Libraries that do nothing, under NVIDIA's names.
function(add_empty_library name soversion)
  add_library(empty_${name} SHARED empty_${name}.cpp)
  target_link_libraries(empty_${name} PUBLIC nvidia_headers PRIVATE ${ARGN})
  target_link_options(empty_${name} PRIVATE LINKER:--no-as-needed)
  set_target_properties(empty_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
    SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/empty)
endfunction()
add_empty_library(cuda 1)
add_empty_library(nccl 2 empty_cuda)
add_empty_library(cudart 13 empty_cuda)
target_link_options(empty_cudart PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/tools/fakegpu/cudart/exports.map)

add_executable(steady_job steady_job.cpp)
target_link_libraries(steady_job PRIVATE empty_cudart empty_nccl ${CMAKE_DL_LIBS} Threads::Threads)
target_link_options(steady_job PRIVATE LINKER:-z,now LINKER:-rpath-link,$<TARGET_FILE_DIR:empty_cuda>)
set_target_properties(steady_job PROPERTIES SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

find_package(benchmark REQUIRED)
add_executable(call_cost EXCLUDE_FROM_ALL call_cost.cpp)
target_link_libraries(call_cost PRIVATE benchmark::benchmark empty_nccl)
set_target_properties(call_cost PROPERTIES SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(benchmarks call_cost)

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
add_executable(fleet fleet/main.cpp fleet/node.cpp fleet/played_job.cpp)
target_link_libraries(fleet PRIVATE hangsight_watcher simulated_jobs CLI11::CLI11)
set_target_properties(fleet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(benchmarks fleet)
# Just enough nodes to be a crowd.
foreach(fault mismatch world-mismatch death)
  add_test(NAME fleet.${fault} COMMAND fleet --nodes 80 --fault ${fault} --healthy 0.2)
  set_tests_properties(fleet.${fault} PROPERTIES TIMEOUT 300 RUN_SERIAL ON)
endforeach()

add_executable(paced_rank EXCLUDE_FROM_ALL paced_rank.cpp)
target_link_libraries(paced_rank PRIVATE fakegpu_cudart fakegpu_nccl)
add_executable(first_init EXCLUDE_FROM_ALL first_init.cpp)
target_link_libraries(first_init PRIVATE fakegpu_cudart fakegpu_nccl)
set_target_properties(paced_rank first_init PROPERTIES SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(benchmarks empty_nccl first_init paced_rank)
