# What only the benchmarks need is left out of the default build.
add_custom_target(benchmarks)
