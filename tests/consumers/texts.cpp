// Compiled at -O3, where GCC 12 takes `"\n" + to_string(x)` for a copy between overlapping buffers.

#include <matcheck/matcheck.h>

#include <string>

namespace mc = matcheck;

template <class T>
std::string text_of(const T& value) {
  return mc::to_string(value);
}

template std::string text_of(const mc::CompareReport&);
template std::string text_of(const mc::Diagnosis&);
template std::string text_of(const mc::Inspection&);
template std::string text_of(const mc::Report&);
template std::string text_of(const mc::SweepReport&);
template std::string text_of(const mc::TorchNpuReport&);
