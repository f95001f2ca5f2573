cmake_minimum_required(VERSION 3.26)
project(torch_acme LANGUAGES CXX)

find_package(Felloe CONFIG REQUIRED)

felloe_add_library(torch_acme
  csrc/autocast.cpp csrc/device.cpp csrc/fallback.cpp csrc/kernels.cpp csrc/memory.cpp csrc/runtime.cpp
  csrc/tensors.cpp ${FELLOE_GENERATED_SOURCES})

felloe_add_extension(_C csrc/module.cpp)
target_link_libraries(_C PRIVATE torch_acme)
