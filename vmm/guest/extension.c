/* `_cordon`, the guest's Python module for hypercalls. It uses the stable ABI, so one build serves 3.9 on.
 * That includes the free-threaded builds, which lay an object's header out differently and have no GIL. So
 * nothing here looks into a header, and the lock on the ring is its own. */
#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "vmm/guest/abi.h"
#include "vmm/guest/frame_chunks.h"

#undef Py_INCREF
#undef Py_DECREF
#undef Py_XINCREF
#undef Py_XDECREF
#undef Py_RETURN_NONE
#undef Py_TYPE
#undef PyUnicode_Check
#pragma GCC poison Py_INCREF Py_DECREF Py_XINCREF Py_XDECREF Py_RETURN_NONE Py_TYPE PyUnicode_Check

/* Only a free-threaded interpreter has this. */
__attribute__((weak)) int PyUnstable_Module_SetGIL(PyObject* module, void* gil);

static volatile struct cordon_output* output;
static char ring_is_taken;
static PyObject* action_filename;
static unsigned long long plain_library_count;
static int fatal_signal;
/* In a session: the thread that takes turns, and the file name of each earlier turn, by its number. */
static pthread_t turn_thread;
static PyObject* earlier_filenames;

static int is_background_thread(void) {
  return earlier_filenames && !pthread_equal(pthread_self(), turn_thread);
}

static PyObject* none(void) {
  Py_IncRef(Py_None);
  return Py_None;
}

static PyObject* raise_errno(long negative_errno) {
  errno = (int)-negative_errno;
  return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject* call_for_reply(enum cordon_hypercall call, const char* request, long request_size) {
  char buffer[8192];
  PyThreadState* thread = PyEval_SaveThread();
  const long size = cordon_syscall(call, (long)buffer, sizeof buffer, (long)request, request_size);
  PyEval_RestoreThread(thread);
  if (size < 0) return raise_errno(size);
  if (size <= (long)sizeof buffer) return PyBytes_FromStringAndSize(buffer, size);

  PyObject* reply = PyBytes_FromStringAndSize(NULL, size);
  if (reply) cordon_syscall(CORDON_CALL_FETCH_REPLY, (long)PyBytes_AsString(reply), size, 0, 0);
  return reply;
}

/* Returns `object.name`, and drops the reference to `object`. */
static PyObject* descend(PyObject* object, const char* name) {
  PyObject* attribute = object ? PyObject_GetAttrString(object, name) : NULL;
  Py_DecRef(object);
  return attribute;
}

static PyObject* action_number(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  return PyLong_FromLong(earlier_filenames ? cordon_syscall(CORDON_CALL_ACTION_NUMBER, 0, 0, 0, 0) : 0);
}

/* Borrowed, and perhaps null. */
static PyObject* own_filename(void) {
  if (!is_background_thread()) return action_filename;
  PyObject* number = action_number(NULL, NULL);
  PyObject* earlier = number ? PyDict_GetItem(earlier_filenames, number) : NULL;
  Py_DecRef(number);
  return earlier ? earlier : action_filename;
}

static long action_line(void) {
  PyObject* const own = own_filename();
  PyObject* frame = (PyObject*)PyEval_GetFrame();
  long line = 0;
  Py_IncRef(frame);
  for (; own && frame && frame != Py_None && !line; frame = descend(frame, "f_back")) {
    PyObject* filename = descend(PyObject_GetAttrString(frame, "f_code"), "co_filename");
    if (filename && PyUnicode_Compare(filename, own) == 0) {
      line = PyFrame_GetLineNumber((PyFrameObject*)frame);
    }
    Py_DecRef(filename);
  }
  Py_DecRef(frame);
  PyErr_Clear();
  return line;
}

/* The cell runs this like a signal handler, on a thread whose system call it has just refused. */
static void report_line(void) {
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return;
  const int saved_errno = errno;
  const PyGILState_STATE lock = PyGILState_Ensure();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  const long line = action_line();
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(lock);
  cordon_syscall(CORDON_CALL_REPORT_LINE, line, 0, 0, 0);
  errno = saved_errno;
}

static int append_to_ring(unsigned fd, const char* bytes, Py_ssize_t size) {
  const uint32_t printed = output->state.printed;
  if (printed == output->state.written) output->state.fd = fd;
  if (output->state.fd != fd) return 0;
  if (printed - output->state.written + size > CORDON_OUTPUT_CAPACITY) return 0;
  const Py_ssize_t start = printed % CORDON_OUTPUT_CAPACITY;
  const Py_ssize_t before_wrap = Py_MIN(size, CORDON_OUTPUT_CAPACITY - start);
  memcpy((char*)output->ring + start, bytes, before_wrap);
  memcpy((char*)output->ring, bytes + before_wrap, size - before_wrap);
  __atomic_store_n(&output->state.printed, printed + size, __ATOMIC_RELEASE);
  return 1;
}

static int print_into_ring(unsigned fd, const char* bytes, Py_ssize_t size) {
  if (!output || !output->state.usable[fd] || size > CORDON_OUTPUT_CAPACITY) return 0;
  if (is_background_thread()) return 0; /* the ring goes to the present turn's streams */
  if (__atomic_test_and_set(&ring_is_taken, __ATOMIC_ACQUIRE)) return 0;
  const int appended = append_to_ring(fd, bytes, size);
  __atomic_clear(&ring_is_taken, __ATOMIC_RELEASE);
  return appended;
}

/* Any exit empties the ring first, so this keeps the order. */
static int print_directly(unsigned fd, const char* bytes, Py_ssize_t size) {
  while (size > 0) {
    PyThreadState* thread = PyEval_SaveThread();
    const long count = cordon_syscall(SYS_write, fd, (long)bytes, size, 0);
    PyEval_RestoreThread(thread);
    if (count >= 0) {
      bytes += count;
      size -= count;
    } else if (count != -EINTR) {
      raise_errno(count);
      return 0;
    } else if (PyErr_CheckSignals() < 0) {
      return 0;
    }
  }
  return 1;
}

static PyObject* print(unsigned fd, PyObject* data) {
  PyObject* bytes = PyBytes_FromObject(data);
  if (!bytes) {
    PyObject* type = PyObject_Type(data);
    if (PyType_IsSubtype((PyTypeObject*)type, &PyUnicode_Type))
      PyErr_SetString(PyExc_TypeError, "a bytes-like object is required, not 'str'");
    Py_DecRef(type);
    return NULL;
  }
  const char* start = PyBytes_AsString(bytes);
  const Py_ssize_t size = PyBytes_Size(bytes);
  const int printed = print_into_ring(fd, start, size) || print_directly(fd, start, size);
  Py_DecRef(bytes);
  return printed ? PyLong_FromSsize_t(size) : NULL;
}

static PyObject* write_output(PyObject* Py_UNUSED(module), PyObject* data) {
  return print(STDOUT_FILENO, data);
}
static PyObject* write_error(PyObject* Py_UNUSED(module), PyObject* data) {
  return print(STDERR_FILENO, data);
}

static PyObject* save_template(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  const long rehearse = cordon_syscall(CORDON_CALL_SAVE_TEMPLATE, 0, 0, 0, 0);
  if (rehearse < 0) return raise_errno(rehearse);
  const long address = cordon_syscall(CORDON_CALL_ATTACH, (long)report_line, 0, 0, 0);
  if (address < 0) return raise_errno(address);
  output = (struct cordon_output*)address;
  return PyBool_FromLong(rehearse);
}

static PyObject* next_action(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  return call_for_reply(CORDON_CALL_NEXT_ACTION, NULL, 0);
}

static PyObject* begin_session(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  turn_thread = pthread_self();
  if (!earlier_filenames) earlier_filenames = PyDict_New();
  if (!earlier_filenames) return NULL;
  return none();
}

static PyObject* end_turn(PyObject* Py_UNUSED(module), PyObject* code) {
  const long status = PyLong_AsLong(code);
  if (PyErr_Occurred()) return NULL;
  fflush(NULL);
  const long used_input = cordon_syscall(CORDON_CALL_END_TURN, status, 0, 0, 0);
  if (used_input < 0) return raise_errno(used_input);
  PyObject* number = action_number(NULL, NULL);
  const int failed =
      !number || (action_filename && PyDict_SetItem(earlier_filenames, number, action_filename) < 0);
  Py_DecRef(number);
  return failed ? NULL : PyBool_FromLong(used_input);
}

static PyObject* request(PyObject* Py_UNUSED(module), PyObject* message) {
  char* bytes;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(message, &bytes, &size) < 0) return NULL;
  return call_for_reply(CORDON_CALL_REQUEST, bytes, size);
}

static PyObject* name_action(PyObject* Py_UNUSED(module), PyObject* filename) {
  Py_IncRef(filename);
  Py_DecRef(action_filename);
  action_filename = filename;
  return none();
}

static PyObject* line(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  return PyLong_FromLong(action_line());
}

static int read_library_count(struct dl_phdr_info* library, size_t Py_UNUSED(size), void* count) {
  *(unsigned long long*)count = library->dlpi_adds;
  return 1;
}

static unsigned long long library_count(void) {
  unsigned long long count = 0;
  dl_iterate_phdr(read_library_count, &count);
  return count;
}

static PyObject* note_libraries(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  plain_library_count = library_count();
  return none();
}

static PyObject* flush_libc(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  fflush(NULL);
  library_count(); /* for a rehearsal to touch its pages */
  return none();
}

/* A library may have a buffer of its own, which its destructor or an atexit handler writes. */
static PyObject* finish(PyObject* Py_UNUSED(module), PyObject* code) {
  const unsigned long status = PyLong_AsUnsignedLongMask(code);
  if (PyErr_Occurred()) return NULL;
  fflush(NULL);
  const int has_destructors = library_count() != plain_library_count;
  if (cordon_syscall(CORDON_CALL_FINISH, (long)status, has_destructors, 0, 0) == 0) exit((int)status);
  return none();
}

static void die(void) {
  fflush(NULL);
  signal(fatal_signal, SIG_DFL);
  kill(getpid(), fatal_signal);
}

static PyObject* die_after_shutdown(PyObject* Py_UNUSED(module), PyObject* number) {
  fatal_signal = (int)PyLong_AsLong(number);
  if (PyErr_Occurred()) return NULL;
  Py_AtExit(die);
  return none();
}

/* A definition is itself an object. Free-threaded, its header has 16 more bytes, and ends as the usual one
 * does in a count and a type. */
static PyObject* create_free_threaded(const PyModuleDef* usual) {
  static struct {
    uintptr_t owning_thread;
    uint32_t flags, local_count;
    PyModuleDef rest;
  } definition = {.local_count = UINT32_MAX}; /* immortal */
  definition.rest = (PyModuleDef){.m_name = usual->m_name, .m_methods = usual->m_methods};
  PyObject* module = PyModule_Create((PyModuleDef*)&definition);
  /* Py_MOD_GIL_NOT_USED. Otherwise this import would turn the GIL on. */
  if (module) PyUnstable_Module_SetGIL(module, (void*)1);
  return module;
}

PyMODINIT_FUNC PyInit__cordon(void) {
  static PyMethodDef functions[] = {
      {"write_output", write_output, METH_O, NULL},
      {"write_error", write_error, METH_O, NULL},
      {"save_template", save_template, METH_NOARGS, NULL},
      {"next_action", next_action, METH_NOARGS, NULL},
      {"begin_session", begin_session, METH_NOARGS, NULL},
      {"end_turn", end_turn, METH_O, NULL},
      {"action_number", action_number, METH_NOARGS, NULL},
      {"request", request, METH_O, NULL},
      {"name_action", name_action, METH_O, NULL},
      {"line", line, METH_NOARGS, NULL},
      {"flush_libc", flush_libc, METH_NOARGS, NULL},
      {"note_libraries", note_libraries, METH_NOARGS, NULL},
      {"finish", finish, METH_O, NULL},
      {"die_after_shutdown", die_after_shutdown, METH_O, NULL},
      {NULL, NULL, 0, NULL},
  };
  static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_cordon", .m_methods = functions};

  keep_frame_chunks();
  return PyUnstable_Module_SetGIL ? create_free_threaded(&module) : PyModule_Create(&module);
}
