cmake_minimum_required(VERSION 3.26)
project(myops LANGUAGES CXX)

find_package(Felloe CONFIG REQUIRED)

@cpu felloe_add_library(myops_kernels csrc/ops.cpp)
@gpu set(sources csrc/ops.cpp)
@gpu if(FELLOE_GPU_LANGUAGE)
@gpu   list(APPEND sources csrc/gpu/ops.cpp csrc/gpu/kernels.@SUFFIX@)
@gpu endif()
@gpu felloe_add_library(myops_kernels ${sources})
