# An extension's GPU code. Felloe.cmake includes this file if FELLOE_GPU_LANGUAGE is CUDA or HIP.
# The compiler and the architectures come on CMake's command line, in time for a project() that names them.

set(_felloe_gpu ${FELLOE_GPU_LANGUAGE})

if(_felloe_gpu STREQUAL "CUDA" AND NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
endif()
enable_language(${_felloe_gpu})
_felloe_keep_asserts(${_felloe_gpu})

# felloe::sdk links the runtime that torch has loaded. CMake would add a second one.
set(CMAKE_${_felloe_gpu}_RUNTIME_LIBRARY None)

if(NOT DEFINED CMAKE_${_felloe_gpu}_STANDARD OR CMAKE_${_felloe_gpu}_STANDARD LESS FELLOE_TORCH_CXX_STANDARD)
  set(CMAKE_${_felloe_gpu}_STANDARD ${FELLOE_TORCH_CXX_STANDARD})
endif()
set(CMAKE_${_felloe_gpu}_STANDARD_REQUIRED ON)
string(APPEND CMAKE_${_felloe_gpu}_FLAGS_${_felloe_type} " ${FELLOE_GPU_FLAGS}")

if(FELLOE_RELOCATABLE_DEVICE_CODE AND _felloe_gpu STREQUAL "CUDA")
  set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
  # Kernels that launch kernels need it.
  list(APPEND FELLOE_SDK_LIBRARIES -lcudadevrt)
elseif(FELLOE_RELOCATABLE_DEVICE_CODE)
  string(APPEND CMAKE_HIP_FLAGS_${_felloe_type} " -fgpu-rdc")
  add_link_options("$<$<LINK_LANGUAGE:HIP>:-fgpu-rdc;--hip-link>")
endif()

# Gives a target the HIP translation of CUDA sources. An edit to one makes CMake configure again.
function(_felloe_add_hipified_sources target)
  set(sources "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    list(APPEND sources "${source}")
  endforeach()
  get_directory_property(include_dirs INCLUDE_DIRECTORIES)
  list(APPEND include_dirs ${FELLOE_PROJECT_INCLUDE_DIRS} "${FELLOE_GENERATED_DIR}")

  set(out "${CMAKE_CURRENT_BINARY_DIR}/hipified/${target}")
  execute_process(COMMAND ${FELLOE_HIPIFY} "${FELLOE_TORCH_DIR}" "${out}" "${sources}" "${include_dirs}"
    COMMAND_ERROR_IS_FATAL ANY)
  include("${out}/result.cmake")
  target_sources(${target} PRIVATE ${hipified_sources})
  target_include_directories(${target} BEFORE PRIVATE ${hipified_include_dirs})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hipified_originals})
endfunction()
