/* Finding a call's repeat by the forms of its arguments, and making the call. See repeats.py. */
#ifndef DISTKIT_REPEATS_H
#define DISTKIT_REPEATS_H

#include "keys.h"

/* Whether a profile, `recompute` or the ban inside a shard's function must see the call. */
static int is_watched(void) {
    if (PyList_Size(the.recorders)) return 1;
    PyObject *trace = CALL(the.get_trace);
    int is_traced = trace != Py_None;
    return done(trace) ? -1 : is_traced ? 1 : truth(CALL(the.is_in_shard));
}

static PyObject *py_is_plain_call(PyObject *module, PyObject *index) {
    int is_tuple = PyTuple_Check(index), is_plain = 1;
    for (Py_ssize_t i = 0; is_plain && i < (is_tuple ? PyTuple_Size(index) : 1); i++) {
        PyObject *entry = is_tuple ? PyTuple_GetItem(index, i) : index;
        int is_slice = PySlice_Check(entry);
        for (int k = 0; is_plain && k < (is_slice ? 3 : 1); k++) {
            PyObject *word = is_slice ? part_of(entry, k) : entry;
            is_plain = PySet_Contains(the.plain_words, (PyObject *)Py_TYPE(word)) > 0;
        }
    }
    int watched = is_plain ? is_watched() : 1;
    return watched < 0 ? NULL : PyBool_FromLong(!watched);
}

/* What `repeats` has for the call: None if it is still to be learnt, and False if it cannot be. */
static PyObject *repeat_of(PyObject *calls, PyObject *args, PyObject *keywords, int may_read) {
    int watched = is_watched();
    if (watched) return watched < 0 ? NULL : Py_NewRef(Py_False);
    PyObject *key = key_of(calls, args, keywords, NULL, may_read);
    if (!key) return NULL;
    PyObject *found = key == Py_None ? Py_False : PyDict_GetItem(the.repeats, key);
    return Py_DECREF(key), Py_NewRef(found ? found : Py_None);
}

static PyObject *learnt(PyObject *calls, PyObject *args, PyObject *keywords) {
    PyObject *objects = PyList_New(0), *key = objects ? key_of(calls, args, keywords, objects, 1) : NULL;
    PyObject *found = key && key != Py_None ? METHOD(calls, learn, key, objects, args, keywords ? keywords : Py_None)
                                            : Py_XNewRef(key);
    return Py_XDECREF(objects), Py_XDECREF(key), found;
}

/* See `Journal`. `frame` is the user's. */
static int note(PyObject *journal, PyObject *text, PyObject *signature, PyObject *frame) {
    PyObject *texts = SLOT(journal, Journal, texts), *entries = SLOT(journal, Journal, entries);
    Py_ssize_t most = PyLong_AsSsize_t(the.calls_kept);
    if (PyList_Append(texts, text)) return -1;
    if (PyList_Size(entries) < 4 * most &&
        (PyList_Append(entries, text) || PyList_Append(entries, signature) ||
         appended(entries, GET(frame, f_code)) || appended(entries, GET(frame, f_lasti))))
        return -1;
    return PyList_Size(texts) < most ? 0 : done(METHOD(journal, digest));
}

static PyObject *py_note(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (!has_count(count, 3, 3)) return NULL;
    if (!IS(args[0], Journal)) return PyErr_Format(PyExc_TypeError, "takes a journal");
    PyObject *frame = user_frame((PyObject *)PyEval_GetFrame());
    int status = frame ? note(args[0], args[1], args[2], frame) : -1;
    return Py_XDECREF(frame), status ? NULL : Py_NewRef(Py_None);
}

static PyObject *run(PyObject *repeat, PyObject *args, PyObject *keywords, PyObject *frame) {
    if (SLOT(repeat, Repeat, run) != Py_None) {
        PyObject *result = CALL(SLOT(repeat, Repeat, run), args, frame);
        if (result != Py_NotImplemented) return result;
        Py_DECREF(result);
    }
    return PyObject_Call(SLOT(repeat, Repeat, fn), args, keywords);
}

static PyObject *noted_run(PyObject *calls, PyObject *repeat, PyObject *args, PyObject *keywords,
                           PyObject *caller) {
    PyObject *journal = SLOT(repeat, Repeat, journal), *text = SLOT(repeat, Repeat, text);
    if (!IS(journal, Journal) || SLOT(journal, Journal, busy) != Py_False)
        return run(repeat, args, keywords, caller);
    text = PyBytes_Check(text) ? Py_NewRef(text) : CALL(text, args, keywords ? keywords : Py_None);
    PyObject *frame = text ? user_frame(caller) : NULL, *result = NULL;
    if (frame && !note(journal, text, SLOT(calls, Calls, signature), frame)) {
        SET(journal, Journal, busy, Py_True);
        result = run(repeat, args, keywords, caller);
        SET(journal, Journal, busy, Py_False);
    }
    return Py_XDECREF(text), Py_XDECREF(frame), result;
}

static PyObject *py_call(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    if (!has_count(count, 2, 3)) return NULL;
    PyObject *calls = given[0], *args = given[1], *result = NULL;
    PyObject *keywords = count > 2 && PyDict_Check(given[2]) && PyDict_Size(given[2]) ? given[2] : NULL;
    if (!IS(calls, Calls) || !PyTuple_Check(args))
        return PyErr_Format(PyExc_TypeError, "takes an op's calls and a tuple");
    PyObject *repeat = repeat_of(calls, args, keywords, 1);
    if (repeat == Py_None) replace(&repeat, learnt(calls, args, keywords));
    if (repeat && IS(repeat, Repeat)) {
        /* The running frame is the op's own, which has no caller if a thread starts with it. */
        PyObject *own = (PyObject *)PyEval_GetFrame(), *caller = own ? GET(own, f_back) : NULL;
        if (caller) result = noted_run(calls, repeat, args, keywords, caller == Py_None ? own : caller);
        Py_XDECREF(caller);
    } else if (repeat) {
        result = PyObject_Call(SLOT(calls, Calls, unrepeated), args, keywords);
    }
    return Py_XDECREF(repeat), result;
}

/* A binary method that makes a direct repeat itself, since a frame would take as long as that. */
typedef struct { PyObject_HEAD PyObject *method, *op; int is_reflected; } operator;

static int init_operator(operator *self, PyObject *args, PyObject *keywords) {
    PyObject *method, *op;
    if (!PyArg_ParseTuple(args, "OOp", &method, &op, &self->is_reflected)) return -1;
    return replace(&self->method, Py_NewRef(method)), replace(&self->op, Py_NewRef(op));
}

static PyObject *bind_operator(operator *self, PyObject *x, PyObject *type) {
    return METHOD(self->method, __get__, x ? x : Py_None, type);
}

static PyObject *call_operator(operator *self, PyObject *given, PyObject *keywords) {
    PyObject *frame = (PyObject *)PyEval_GetFrame(), *calls = PyDict_GetItem(the.operated, self->op);
    if (!frame || !calls || keywords || Py_SIZE(given) != 2) return PyObject_Call(self->method, given, keywords);
    PyObject *x = PyTuple_GetItem(given, 0), *other = PyTuple_GetItem(given, 1), *result = NULL;
    PyObject *args = self->is_reflected ? PyTuple_Pack(2, other, x) : Py_NewRef(given);
    /* The method may need no values, and errors in reading them take their name from its frame. */
    PyObject *repeat = args ? repeat_of(calls, args, NULL, 0) : NULL;
    if (repeat && IS(repeat, Repeat) && SLOT(repeat, Repeat, is_direct) == Py_True)
        result = noted_run(calls, repeat, args, NULL, frame);
    else if (repeat)
        result = PyObject_Call(self->method, given, NULL);
    return Py_XDECREF(args), Py_XDECREF(repeat), result;
}

#endif
