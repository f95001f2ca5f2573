// torch_acme._C. Importing it loads libtorch_acme.so, which registers the device with torch.
#include <Python.h>

#include <exception>

#include "runtime.h"

namespace {

PyObject* device_count(PyObject*, PyObject*) {
  return PyLong_FromLong(torch_acme::runtime::device_count());
}

PyObject* init(PyObject*, PyObject*) {
  try {
    torch_acme::runtime::init();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  Py_RETURN_NONE;
}

PyMethodDef methods[] = {
    {"device_count", device_count, METH_NOARGS, nullptr},
    {"init", init, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "torch_acme._C", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
