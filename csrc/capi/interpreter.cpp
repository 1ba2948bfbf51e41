#include "capi/interpreter.h"

#include <dlfcn.h>
#include <signal.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <mutex>

namespace fs = std::filesystem;
namespace py = pybind11;

namespace rtdefect::capi {
namespace {

std::atomic<PyObject*> bridge_module{nullptr};

const char* file_of(const void* symbol) {
  Dl_info info;
  return dladdr(symbol, &info) ? info.dli_fname : "";
}

fs::path find_python(const char* environment) {
  fs::path folder = environment ? environment : "";
  if (!environment) {  // we are in <environment>/lib/python3.x/site-packages/rtdefect/capi
    folder = fs::absolute(file_of(reinterpret_cast<void*>(&rtdefect_start)));
    for (int level = 0; level < 6; ++level) folder = folder.parent_path();
  }
  // By its full name, so that an environment of another Python version is refused.
  const fs::path python =
      folder / "bin" /
      ("python" PYBIND11_TOSTRING(PY_MAJOR_VERSION) "." PYBIND11_TOSTRING(PY_MINOR_VERSION));
  std::error_code ignored;
  if (!fs::exists(python, ignored)) {
    throw Failure(RTDEFECT_UNAVAILABLE,
                  python.string() + " does not exist; name the environment that holds rtdefect");
  }
  return fs::absolute(python);
}

void check(const PyStatus& status) {
  if (!PyStatus_Exception(status)) return;
  const std::string cause = status.err_msg ? status.err_msg : "it asked to exit";
  throw Failure(RTDEFECT_UNAVAILABLE, "Python could not start: " + cause);
}

void initialise(const fs::path& python) {
  // C# loads us with RTLD_LOCAL, but Python's extension modules look for its symbols globally.
  dlopen(file_of(reinterpret_cast<void*>(&Py_IsInitialized)), RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);
  PyPreConfig before;
  PyPreConfig_InitIsolatedConfig(&before);
  before.utf8_mode = 1;
  check(Py_PreInitialize(&before));
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);  // no signal handlers, no PYTHONPATH, no change to stdio
  PyStatus status = PyConfig_SetBytesString(&config, &config.executable, python.c_str());
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  check(status);

  // Even so, the first import of `signal` takes SIGINT over.
  struct sigaction hosts;
  sigaction(SIGINT, nullptr, &hosts);
  Py_XDECREF(PyImport_ImportModule("signal"));
  PyErr_Clear();
  sigaction(SIGINT, &hosts, nullptr);
  PyEval_SaveThread();
}

// Keeps a host thread's Python state between calls; making one costs more than a whole verdict may.
struct ThreadState {
  ThreadState() {
    if (PyGILState_GetThisThreadState()) return;
    PyGILState_Ensure();
    owned = PyEval_SaveThread();
  }
  ~ThreadState() {
    if (!owned || !Py_IsInitialized()) return;
    PyEval_RestoreThread(owned);
    PyGILState_Release(PyGILState_UNLOCKED);
  }
  PyThreadState* owned = nullptr;
};

}  // namespace

Entered::Entered() {
  thread_local const ThreadState kept;
  state_ = PyGILState_Ensure();
}

void start(const char* environment) {
  static std::mutex starting;
  if (const std::lock_guard lock(starting); !Py_IsInitialized())
    initialise(find_python(environment));
  const Entered entered;
  try {
    bridge_module = py::module_::import("rtdefect.capi.bridge").release().ptr();
  } catch (const py::error_already_set& error) {
    throw Failure(RTDEFECT_UNAVAILABLE,
                  std::string("rtdefect cannot be imported: ") + error.what());
  }
}

void close_at_exit() {
  std::atexit([] {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();  // this thread's kept state is gone by now
    Py_XDECREF(PyObject_CallMethod(bridge_module, "close_all", nullptr));
    PyErr_Clear();
    PyGILState_Release(state);
  });
}

py::handle bridge() {
  if (!bridge_module || !Py_IsInitialized()) {
    throw Failure(RTDEFECT_UNAVAILABLE, "call rtdefect_start first");
  }
  return bridge_module.load();
}

}  // namespace rtdefect::capi
