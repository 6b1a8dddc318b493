weft_library(commands
  SOURCES
    bench_kernels.cc
    bench_overlap.cc
    client_commands.cc
    command_line.cc
    config_file.cc
    doctor.cc
    flag_sources.cc
    offline.cc
    overlap_report.cc
    progress_line.cc
    quantization_flag.cc
    rank_command.cc
    serve.cc
    server_flags.cc
    tls_flags.cc
    token_count.cc
    worker_command.cc
  PUBLIC weft::client_commands weft::fleet weft::hub weft::kernel_bench weft::quantize weft::worker
  PRIVATE weft::http weft::model CLI11::CLI11 fmt::fmt spdlog::spdlog)
# They run once, and optimizing CLI11 takes long.
set_source_files_properties(client_commands.cc command_line.cc flag_sources.cc server_flags.cc
  tls_flags.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(weft main.cc)
target_link_libraries(weft PRIVATE weft::backend_cpu weft::commands)

if(WEFT_CUDA)
  add_executable(weft-worker-cuda cuda_worker_main.cc)
  target_link_libraries(weft-worker-cuda PRIVATE weft::backend_cuda weft::commands)
endif()
