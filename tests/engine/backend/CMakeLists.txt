weft_test(backend SOURCES collectives_test.cc cpu_stream_test.cc peer_rule_test.cc
  LIBRARIES weft::backend_cpu weft::kernels_cpu)
weft_device_test(device SOURCES device_test.cc)
weft_device_test(peer
  SOURCES peer_failure_test.cc peer_stress_test.cc peer_sum_test.cc peer_test.cc processes_test.cc)
