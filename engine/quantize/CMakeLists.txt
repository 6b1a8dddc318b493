weft_library(quantize
  SOURCES
    column_stats.cc
    corpus.cc
    inventory.cc
    metadata.cc
    observer.cc
    quantize.cc
    rounding.cc
    runner.cc
    safetensors_writer.cc
    smoothing.cc
    staging.cc
  PUBLIC weft::executor
  PRIVATE weft::kernels_cpu weft::model weft::text fmt::fmt)
# Otherwise GCC does not vectorize the search for scales.
set_source_files_properties(rounding.cc PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
