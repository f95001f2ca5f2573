# The targets and functions of `find_package(Felloe)`. The generated FelloeConfig.cmake sets the
# FELLOE_* variables and then includes this file.

if(TARGET felloe::torch)
  return()
endif()

# Flags are added to each language's own, which exist only once it is enabled.
enable_language(C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(_felloe_compiler GCC)
elseif(CMAKE_CXX_COMPILER_ID MATCHES "Clang|LLVM")
  set(_felloe_compiler CLANG)
else()
  message(FATAL_ERROR "felloe builds with GCC or Clang, not with ${CMAKE_CXX_COMPILER_ID}; set CC and CXX")
endif()

if(NOT DEFINED CMAKE_CXX_STANDARD OR CMAKE_CXX_STANDARD LESS FELLOE_TORCH_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD ${FELLOE_TORCH_CXX_STANDARD})
endif()
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# These come last on the command line, after the build type's own, and reach every target below here:
# a sanitizer or an ABI flag that missed one static library would be worse than none.
string(TOUPPER "${CMAKE_BUILD_TYPE}" _felloe_type)
foreach(language C CXX)
  string(APPEND CMAKE_${language}_FLAGS_${_felloe_type}
    " ${FELLOE_DEFINES} ${FELLOE_COMPILE_FLAGS} ${FELLOE_${_felloe_compiler}_COMPILE_FLAGS}")
endforeach()
if(FELLOE_MAP_PATHS AND NOT CMAKE_BINARY_DIR STREQUAL FELLOE_BUILD_DIR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-ffile-prefix-map=${CMAKE_BINARY_DIR}=.>")
endif()

# torch's CUDAExtension gives the GPU compiler no -DNDEBUG, so kernels check their asserts in a release.
# CMake's default flags have it. Flags that the project has set itself stay as they are.
macro(_felloe_keep_asserts language)
  set(_felloe_flags CMAKE_${language}_FLAGS_${_felloe_type})
  string(STRIP "${${_felloe_flags}_INIT}" _felloe_default)
  if("${${_felloe_flags}}" STREQUAL "${_felloe_default}")
    string(REPLACE "-DNDEBUG" "" ${_felloe_flags} "${_felloe_default}")
  endif()
endmacro()

if(FELLOE_GPU_LANGUAGE)
  include("${CMAKE_CURRENT_LIST_DIR}/FelloeGpu.cmake")
endif()
foreach(language CUDA HIP)
  if(CMAKE_${language}_COMPILER_LOADED)
    _felloe_keep_asserts(${language})
    string(APPEND CMAKE_${language}_FLAGS_${_felloe_type} " ${FELLOE_DEFINES}")
  endif()
endforeach()
foreach(kind SHARED MODULE EXE)
  string(APPEND CMAKE_${kind}_LINKER_FLAGS_${_felloe_type}
    " ${FELLOE_LINK_FLAGS} ${FELLOE_${_felloe_compiler}_LINK_FLAGS}")
endforeach()

# Torch's own package configuration is not used: for a CUDA build it demands a CUDA toolkit.
foreach(library ${FELLOE_TORCH_LIBRARIES} torch_python)
  add_library(felloe::lib${library} SHARED IMPORTED GLOBAL)
  set_target_properties(felloe::lib${library} PROPERTIES
    IMPORTED_LOCATION "${FELLOE_TORCH_DIR}/lib/lib${library}.so")
endforeach()

add_library(felloe::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(felloe::torch INTERFACE ${FELLOE_TORCH_INCLUDE_DIRS})
foreach(library IN LISTS FELLOE_TORCH_LIBRARIES)
  target_link_libraries(felloe::torch INTERFACE felloe::lib${library})
endforeach()
# The stable ABI's headers call dlsym, which is not in libc before glibc 2.34.
target_link_libraries(felloe::torch INTERFACE ${CMAKE_DL_LIBS})

add_library(felloe::torch_python INTERFACE IMPORTED GLOBAL)
target_include_directories(felloe::torch_python INTERFACE ${FELLOE_PYTHON_INCLUDE_DIRS})
target_link_libraries(felloe::torch_python INTERFACE felloe::libtorch_python felloe::torch)

add_library(felloe::sdk INTERFACE IMPORTED GLOBAL)
foreach(folder IN LISTS FELLOE_INCLUDE_DIRS)
  # A folder in the build tree may be filled later, by a download, and CMake wants it to exist now.
  cmake_path(IS_PREFIX FELLOE_BUILD_DIR "${folder}" NORMALIZE _felloe_inside)
  if(_felloe_inside)
    file(MAKE_DIRECTORY "${folder}")
  endif()
endforeach()
target_include_directories(felloe::sdk INTERFACE ${FELLOE_INCLUDE_DIRS})
target_link_directories(felloe::sdk INTERFACE ${FELLOE_LIBRARY_DIRS})
target_link_libraries(felloe::sdk INTERFACE ${FELLOE_SDK_LIBRARIES})

install(FILES ${FELLOE_PYTHON_FILES} DESTINATION "${FELLOE_PACKAGE}" COMPONENT wheel)
if(NOT FELLOE_IS_EXTENSION AND NOT SKBUILD_STATE STREQUAL "editable")
  install(FILES "${CMAKE_CURRENT_LIST_DIR}/${FELLOE_AUTOLOAD_MODULE}.py" DESTINATION . COMPONENT wheel)
endif()

# Tells the steps that follow the CMake build where things are.
set(_felloe_report "${CMAKE_CURRENT_LIST_DIR}/report.txt")
file(WRITE "${_felloe_report}" "binary-dir=${CMAKE_BINARY_DIR}\ncmake=${CMAKE_COMMAND}\n")
file(APPEND "${_felloe_report}" "objcopy=${CMAKE_OBJCOPY}\nreadelf=${CMAKE_READELF}\n")
file(GENERATE OUTPUT "${CMAKE_CURRENT_LIST_DIR}/binaries.txt"
  CONTENT "$<JOIN:$<GENEX_EVAL:$<TARGET_PROPERTY:felloe::torch,FELLOE_BINARIES>>,\n>\n")

function(_felloe_add_sources target)
  if(FELLOE_HIPIFY)
    _felloe_add_hipified_sources(${target} ${ARGN})
  else()
    target_sources(${target} PRIVATE ${ARGN})
  endif()
endfunction()

# Installs a target in `folder`, where it finds the package's libraries and those of other wheels.
function(_felloe_install target folder)
  set(search_path "")
  foreach(wanted "${FELLOE_PACKAGE}/lib" ${FELLOE_SITE_SEARCH_PATH})
    file(RELATIVE_PATH relative "/site/${folder}" "/site/${wanted}")
    string(REGEX REPLACE "/$" "" entry "$ORIGIN/${relative}")
    list(APPEND search_path "${entry}")
  endforeach()
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH ${search_path} ${FELLOE_EDITABLE_SEARCH_PATH})
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH OFF)
  install(TARGETS ${target} LIBRARY DESTINATION "${folder}" COMPONENT wheel NAMELINK_SKIP)
  set_property(TARGET felloe::torch APPEND PROPERTY FELLOE_BINARIES "$<TARGET_FILE:${target}>")
endfunction()

function(_felloe_link target uses_python)
  set(allowed "")
  if(uses_python AND FELLOE_IS_EXTENSION AND SKBUILD_SABI_VERSION MATCHES "^3\\.([0-9]+)$")
    # wheel.py-api promises Python's stable ABI, which torch_python does not keep to.
    math(EXPR version "0x03000000 + (${CMAKE_MATCH_1} << 16)" OUTPUT_FORMAT HEXADECIMAL)
    target_compile_definitions(${target} PRIVATE Py_LIMITED_API=${version})
    target_include_directories(${target} SYSTEM PUBLIC ${FELLOE_PYTHON_INCLUDE_DIRS})
  elseif(uses_python AND FELLOE_STABLE_ABI)
    target_include_directories(${target} SYSTEM PUBLIC ${FELLOE_PYTHON_INCLUDE_DIRS})
  elseif(uses_python)
    target_link_libraries(${target} PUBLIC felloe::torch_python)
  endif()
  if(uses_python)
    list(APPEND allowed "_?Py")
  endif()
  target_link_libraries(${target} PUBLIC felloe::torch felloe::sdk)
  target_include_directories(${target} PUBLIC "${FELLOE_GENERATED_DIR}")

  # A library that only registers kernels is needed although none of its symbols is.
  target_link_options(${target} PRIVATE "$<HOST_LINK:SHELL:-Xlinker --no-as-needed -Xlinker -zdefs>")
  if(FELLOE_SANITIZER)
    # Clang leaves the sanitizer's runtime to the program.
    list(APPEND allowed "__(asan|tsan|sanitizer)_")
  endif()
  if(allowed)
    list(JOIN allowed "|" allowed)
    target_link_options(${target} PRIVATE "$<HOST_LINK:SHELL:-Xlinker --warn-unresolved-symbols>")
    set(launcher "${FELLOE_PYTHON};-IS;${CMAKE_CURRENT_FUNCTION_LIST_DIR}/link_check.py;${allowed}")
    foreach(language C CXX CUDA HIP)
      set_target_properties(${target} PROPERTIES ${language}_LINKER_LAUNCHER "${launcher}")
    endforeach()
  endif()
endfunction()

# felloe_add_library(<name> [PYTHON] <source>...)
# A shared library in <package>/lib. PYTHON lets it use Python's C API and torch_python.
function(felloe_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 given PYTHON "" "")
  if(TARGET ${name})
    message(FATAL_ERROR "the target ${name} exists; add the library before a module of the same name")
  endif()
  add_library(${name} SHARED)
  _felloe_add_sources(${name} ${given_UNPARSED_ARGUMENTS})
  _felloe_link(${name} ${given_PYTHON})
  _felloe_install(${name} "${FELLOE_PACKAGE}/lib")
endfunction()

# felloe_add_extension(<name> [DESTINATION <folder>] [TARGET <target>] <source>...)
# The extension module <package>.<name>, or the module <name> in that folder of the wheel. A name with dots,
# such as ops.a._C, gives the folder too. The target is called <name>, or if that is taken by the module's
# whole name with dots.
function(felloe_add_extension name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "DESTINATION;TARGET" "")
  set(target "${name}")
  if(NOT DEFINED given_DESTINATION)
    set(given_DESTINATION "${FELLOE_PACKAGE}")
    if(name MATCHES "^(.+)\\.([^.]+)$")
      set(name "${CMAKE_MATCH_2}")
      string(REPLACE "." "/" given_DESTINATION "${CMAKE_MATCH_1}")
    endif()
  endif()
  cmake_path(SET module NORMALIZE "${given_DESTINATION}/${name}")
  string(REPLACE "/" "." module "${module}")
  get_property(modules GLOBAL PROPERTY FELLOE_MODULES)
  if(module IN_LIST modules)
    message(FATAL_ERROR "the module ${module} is added twice; give each a name or a DESTINATION of its own")
  endif()
  set_property(GLOBAL APPEND PROPERTY FELLOE_MODULES "${module}")
  if(DEFINED given_TARGET)
    set(target "${given_TARGET}")
  elseif(TARGET ${target})
    set(target "${module}")
  endif()
  if(TARGET ${target})
    set(target "${module}.module")
  endif()

  add_library(${target} MODULE)
  _felloe_add_sources(${target} ${given_UNPARSED_ARGUMENTS})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME "${name}" SUFFIX ".${SKBUILD_SOABI}.so")
  if(NOT target STREQUAL name)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${module}")
  endif()
  target_compile_definitions(${target} PRIVATE TORCH_EXTENSION_NAME=${name})
  if(FELLOE_IS_EXTENSION)
    # As torch's own BuildExtension does. It makes <torch/torch.h> include the Python bindings.
    target_compile_definitions(${target} PRIVATE TORCH_API_INCLUDE_EXTENSION_H)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:-fstack-protector-all>")
  _felloe_link(${target} TRUE)
  _felloe_install(${target} "${given_DESTINATION}")
endfunction()
