#pragma once

// Lets Ctrl-C end a call that runs without the GIL.

#include <nanobind/nanobind.h>

#include <chrono>
#include <stdexcept>
#include <utility>

namespace matcheck::python {

namespace nb = nanobind;

class Interrupt {
 public:
  /// Python runs signal handlers on its main thread alone. Requires the GIL.
  static void find_main_thread() {
    main_thread() = nb::cast<unsigned long>(
        nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  }

  /// Runs the handlers now and then, and says whether one has raised.
  static bool poll() {
    State& own = state();
    if (own.has_raised || PyThread_get_thread_ident() != main_thread() ||
        Clock::now() < own.next_poll)
      return own.has_raised;
    const nb::gil_scoped_acquire held;
    own.is_in_handler = true;
    own.has_raised = PyErr_CheckSignals() != 0;
    own.is_in_handler = false;
    own.next_poll = Clock::now() + kPeriod;
    return own.has_raised;
  }

  static void begin_call() {
    if (state().is_in_handler) {
      throw std::runtime_error(
          "matcheck was called from a signal handler during a check, whose memory it would "
          "overwrite");
    }
    state().next_poll = Clock::now() + kPeriod;
  }

  /// Passes on what a handler raised.
  static void end_call() {
    if (std::exchange(state().has_raised, false)) throw nb::python_error();
  }

 private:
  using Clock = std::chrono::steady_clock;
  /// Taking the GIL from a busy thread costs 5 ms.
  static constexpr std::chrono::milliseconds kPeriod{200};

  struct State {
    Clock::time_point next_poll;
    bool has_raised = false;
    bool is_in_handler = false;
  };

  static State& state() {
    thread_local State own;
    return own;
  }
  static unsigned long& main_thread() {
    static unsigned long ident = 0;
    return ident;
  }
};

template <class Work>
auto without_gil(const Work& work) {
  Interrupt::begin_call();
  auto result = [&] {
    const nb::gil_scoped_release released;
    return work();
  }();
  Interrupt::end_call();
  return result;
}

}  // namespace matcheck::python
