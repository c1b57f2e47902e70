find_package(Protobuf REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
find_path(LIBDW_INCLUDE_DIR elfutils/libdw.h REQUIRED)
find_library(LIBDW_LIBRARY dw REQUIRED)
find_library(LIBELF_LIBRARY elf REQUIRED)
find_path(SODIUM_INCLUDE_DIR sodium.h REQUIRED)
find_library(SODIUM_LIBRARY sodium REQUIRED)

add_custom_target(hangsight_generated)

# A static library for one directory. A .proto among the sources is compiled.
function(add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;NEEDS")
  set(target hangsight_${name})
  add_library(${target} STATIC)
  add_dependencies(${target} hangsight_generated)
  foreach(source ${layer_SOURCES})
    if(source MATCHES "(.*)\\.proto$")
      set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name}/${CMAKE_MATCH_1})
      add_custom_command(OUTPUT ${stem}.pb.cc ${stem}.pb.h
        COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${name}/${source}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        DEPENDS ${name}/${source})
      # One target owns each command, so that two never run it at once.
      add_custom_target(${target}_${CMAKE_MATCH_1} DEPENDS ${stem}.pb.h)
      add_dependencies(hangsight_generated ${target}_${CMAKE_MATCH_1})
      target_sources(${target} PRIVATE ${stem}.pb.cc)
      set_source_files_properties(${stem}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    else()
      target_sources(${target} PRIVATE ${name}/${source})
    endif()
  endforeach()
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${target} PUBLIC hangsight_shared ${layer_NEEDS})
  # Fuzzers link these same objects.
  if(HANGSIGHT_SANITIZER STREQUAL asan)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()

add_layer(model
  SOURCES bulk_memory.cpp job.cpp nonfinite.proto report.proto snapshot.proto
  NEEDS protobuf::libprotobuf-lite)

add_layer(diagnosis
  SOURCES actions.cpp circle.cpp countdown.cpp life_signs.cpp nonfinite.cpp origins.cpp
    absence.cpp alignment.cpp coverage.cpp deadlock.cpp departures.cpp details.cpp
    diagnose.cpp divergence.cpp evidence.cpp graph.cpp hardware.cpp history.cpp init.cpp
    knock_on.cpp mismatch.cpp outcome.cpp proof.cpp revision.cpp roots.cpp source_places.cpp stalls.cpp tracker.cpp
    first_failure.cpp reasons.cpp traits.cpp victims.cpp wait_graph.cpp
    advice.cpp folded_stacks.cpp likewise.cpp tracks.cpp
  NEEDS hangsight_model)

embed_page(${CMAKE_CURRENT_SOURCE_DIR}/report/page ${CMAKE_CURRENT_BINARY_DIR}/report/page.h)
add_layer(report
  SOURCES actions_text.cpp nonfinite_wording.cpp
    calls_text.cpp cause.cpp json.cpp mismatch_cause.cpp places.cpp saved.cpp stacks_text.cpp
    reasons_text.cpp summary.cpp table.cpp text.cpp words.cpp
    advice_wording.cpp timing_wording.cpp html.cpp perfetto.cpp track_text.cpp
  NEEDS hangsight_model nlohmann_json::nlohmann_json
    $<IF:$<BOOL:${HANGSIGHT_PORTABLE}>,spdlog_headers,spdlog::spdlog>)

add_layer(net
  SOURCES acceptor.cpp cipher.cpp http.cpp interfaces.cpp link.cpp loop.cpp
  NEEDS ${SODIUM_LIBRARY} Threads::Threads)
target_include_directories(hangsight_net SYSTEM PRIVATE ${ASIO_INCLUDE_DIR} ${SODIUM_INCLUDE_DIR})

add_layer(stacks
  SOURCES activity.cpp binary.cpp call_instruction.cpp elf_file.cpp frames.cpp process_memory.cpp
    procfs.cpp python_threads.cpp sampler.cpp source_lines.cpp stack_copy.cpp stack_unwinder.cpp
    symboliser.cpp
  NEEDS hangsight_model ${LIBDW_LIBRARY} ${LIBELF_LIBRARY} Threads::Threads)
target_include_directories(hangsight_stacks SYSTEM PRIVATE ${LIBDW_INCLUDE_DIR})

add_layer(watcher
  SOURCES bout_log.cpp float_scan.cpp input_log.cpp
    admission.cpp enforcer.cpp hook.cpp last_words.cpp listeners.cpp writes.cpp
    annotator.cpp announcer.cpp console.cpp coverage_notice.cpp daemon.cpp digester.cpp
    failure_log.cpp follower.cpp host_log.cpp inspector.cpp lane_log.cpp leader.cpp ledger.cpp local_ranks.cpp
    meeting_point.cpp member_log.cpp membership.cpp mesh.cpp oom_kills.cpp process_log.cpp
    process_state.cpp roles.cpp roster.cpp shim_link.cpp site_log.cpp suspicion.cpp watcher.cpp
    call_mix.cpp pauses.cpp rhythm.cpp stragglers.cpp time_log.cpp timekeeper.cpp
    answer.cpp answerer.cpp arena.cpp bulletin.cpp inquiry.cpp metrics.cpp wire.proto
  NEEDS hangsight_diagnosis hangsight_net hangsight_report hangsight_stacks)

add_executable(hangsight
  cli/check_host.cpp cli/check_program.cpp cli/doctor.cpp cli/dump.cpp cli/library.cpp
  cli/colour.cpp cli/saved_job.cpp cli/selection.cpp cli/linkage.cpp cli/live.cpp cli/main.cpp cli/run.cpp cli/supervisor.cpp)
target_link_libraries(hangsight PRIVATE hangsight_watcher CLI11::CLI11 ${CMAKE_DL_LIBS})
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(hangsight PRIVATE HANGSIGHT_VERSION="${PROJECT_VERSION}"
  INSTALLED_LIB_FROM_BIN="${lib_from_bin}")
# Old systems' C++ runtime is too old for this code. The bundled libraries still use that one.
if(HANGSIGHT_PORTABLE)
  target_link_options(hangsight PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
