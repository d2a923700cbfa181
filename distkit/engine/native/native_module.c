/* The extension `_native`: the Python objects' side of the engine. See _native.pyi. */
#include "maps.h"
#include "repeats.h"
#include "views.h"
#include "walk.h"

#define FUNCTION(name, flags) {#name, (PyCFunction)(void (*)(void))py_##name, flags, NULL}

static PyMethodDef methods[] = {
    FUNCTION(arguments, METH_FASTCALL),
    FUNCTION(arrays_of, METH_O),
    FUNCTION(call, METH_FASTCALL),
    FUNCTION(enter, METH_FASTCALL),
    FUNCTION(indexed, METH_FASTCALL),
    FUNCTION(is_plain_call, METH_O),
    FUNCTION(know, METH_VARARGS | METH_KEYWORDS),
    FUNCTION(mapped, METH_FASTCALL),
    FUNCTION(note, METH_FASTCALL),
    FUNCTION(pending, METH_FASTCALL),
    FUNCTION(slice_of, METH_FASTCALL),
    FUNCTION(walk, METH_O),
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

static int add_type(PyObject *module, const char *name, int size, int flags, PyType_Slot *slots) {
    PyType_Spec spec = {name, size, 0, Py_TPFLAGS_DEFAULT | flags, slots};
    PyObject *type = PyType_FromSpec(&spec);
    int is_added = type && !PyModule_AddType(module, (PyTypeObject *)type);
    return Py_XDECREF(type), is_added;
}

#define TYPE(name, layout, flags, ...) \
    add_type(module, "distkit.engine.native." #name, sizeof(layout), flags, (PyType_Slot[]){__VA_ARGS__, {0}})
#define BASE(name, layout, ...) TYPE(name, layout, Py_TPFLAGS_BASETYPE, __VA_ARGS__)

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = set_up() ? PyModule_Create(&definition) : NULL;
    if (module && !(!PyModule_AddIntMacro(module, ENTRIES) &&
                    TYPE(Operator, operator, Py_TPFLAGS_METHOD_DESCRIPTOR, {Py_tp_init, init_operator},
                         {Py_tp_descr_get, bind_operator}, {Py_tp_call, call_operator}) &&
                    BASE(NodeBase, PyObject, {Py_tp_init, init_node}) &&
                    BASE(ViewBase, PyObject, {Py_tp_init, init_view}) &&
                    BASE(CellBase, member, {Py_tp_methods, cell_methods}, {Py_tp_dealloc, free_member}) &&
                    BASE(TensorBase, member, {Py_tp_init, init_tensor}, {Py_tp_getset, tensor_fields},
                         {Py_tp_dealloc, free_member})))
        Py_CLEAR(module);
    return module;
}
