#pragma once

// Kernels with one mistake each, on seeded shapes, dtypes and data, and what `diagnose` calls it.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/modes.h"

namespace matcheck::test {

struct Naming {
  enum class Outcome : std::uint8_t {
    /// The mistake changed too little to fail an exhaustive check.
    kUnnoticed,
    kRight,
    kUnnamed,
    kWrong,
  };

  Outcome outcome;
  /// The case and its diagnosis.
  std::string text;
};

struct PlantedCause {
  std::string_view name;
  /// Attention always gets normal data.
  Naming (*plant_and_diagnose)(Data data, Random& random);
};

std::span<const PlantedCause> planted_causes();

/// Kinds whose elements differ as a test's usually do, and the others.
inline constexpr std::array kVariedData = {Data::kNormal, Data::kPositive, Data::kSparse,
                                           Data::kOutlierChannels};
inline constexpr std::array kAwkwardData = {Data::kConstant, Data::kPeriodic, Data::kCancelling,
                                            Data::kTiny, Data::kHuge};

}  // namespace matcheck::test
