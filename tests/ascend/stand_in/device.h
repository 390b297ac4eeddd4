#pragma once

// The state behind the stand-in's functions. One thread at a time may call them.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "stand_in.h"

namespace stand_in {

inline constexpr int kInvalidParameter = 100000;
inline constexpr int kInvalidOperatorParameter = 161002;
inline constexpr int kNoContext = 107002;

/// A use of the API that a real device might answer with anything.
struct Violation {
  std::string text;
};

/// A call that CANN is entitled to turn down, and does so cleanly.
struct Refusal {
  std::string text;
};

/// Throws a Violation unless the rule holds.
void demand(bool holds, const char* rule);

/// Counts a call, fails it if that was asked for, and turns what it throws into an error code.
int enter(const char* function, bool needs_context, const std::function<void()>& body);
/// The same for a call that frees something, which it does even when it reports a failure.
int enter_to_free(const char* function, bool needs_context, const std::function<void()>& body);

bool is_first_generation();
/// Whether the stream or graph that is running does.
bool saturates();
/// Whether both aclInit and aclnnInit are in force.
bool is_initialized();

/// For a call that a capture forbids, unless the thread has relaxed its mode.
void demand_no_strict_capture();

/// The host memory behind device addresses, which the host itself cannot touch. They must lie in
/// one live allocation.
std::byte* resolve(const void* address, std::size_t bytes);

/// Work runs only when something waits for it. A stream that is being captured adds it to its
/// graph.
void enqueue(void* stream, std::function<void()> work);
void synchronize(void* stream);

/// Opaque objects, which know when they are used after their end.
template <class T>
class Registry {
 public:
  T* create(T value) {
    ++panel().live_objects;
    return *live_.insert(new T(std::move(value))).first;
  }
  T& get(const T* object) const {
    demand(live_.contains(const_cast<T*>(object)), "a handle must be live");
    return *const_cast<T*>(object);
  }
  /// Null is harmless.
  void destroy(const T* object) {
    if (object == nullptr) return;
    live_.erase(&get(object));
    delete object;
    --panel().live_objects;
  }

 private:
  std::set<T*> live_;
};

}  // namespace stand_in
