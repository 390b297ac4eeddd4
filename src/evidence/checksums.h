#pragma once

// What stands for weights that are gone or have changed: the sums that they had when they were
// prepared. A file has them in plain terms, not in the layout of the library's table.

#include <cstdint>
#include <cstring>
#include <vector>

#include "matcheck/verify/detail/sum/encoder.h"
#include "safetensors.h"

namespace matcheck::detail::evidence {

inline std::span<const PreparedChecksums> parts_of(const OperandState& weights) noexcept {
  const std::int64_t count =
      weights.preparation == Preparation::kForExperts       ? weights.tensor.shape[0]
      : weights.preparation == Preparation::kForConvolution ? weights.prepared_groups
                                                            : 1;
  return {&weights.checksums.front<PreparedChecksums>(), static_cast<std::size_t>(count)};
}

/// The tensors, each with a first axis for the matrices of the weights.
struct ChecksumShapes {
  static constexpr std::int64_t kMeasures = 4;

  explicit ChecksumShapes(std::span<const PreparedChecksums> parts) noexcept
      : coefficients{parts.size(), parts[0].coefficients.columns},
        sums{parts.size(), parts[0].table.depth, parts[0].table.groups},
        norms{parts.size(), parts[0].table.depth},
        sentinels{parts.size(), parts[0].sentinels.columns, parts[0].table.depth},
        sentinel_offsets{parts.size(), parts[0].sentinels.columns},
        measures{parts.size(), kMeasures},
        columns(sentinel_columns(parts[0].sentinels.dtype, coefficients[1],
                                 parts[0].coefficients.options)) {}

  [[nodiscard]] Json sentinel_indices() const {
    Json indices = Json::array();
    for (std::int64_t index = 0; index < columns.count; ++index) indices.push_back(columns[index]);
    return indices;
  }

  Shape coefficients;
  Shape sums;
  Shape norms;
  Shape sentinels;
  Shape sentinel_offsets;
  Shape measures;
  Spread columns;
};

inline std::int64_t sentinel_bytes(const PreparedChecksums& part) noexcept {
  return part.sentinels.rows * part.sentinels.columns * size_bytes(part.sentinels.dtype);
}

inline Json add_checksums(const OperandState& weights, ArchiveWriter& archive) {
  const std::span parts = parts_of(weights);
  const ChecksumShapes shapes(parts);
  const auto add = [&](const std::string& name, DType dtype, const Shape& shape, auto write) {
    archive.add("checksums." + name, dtype, shape, [=](NewFile& file) {
      for (const PreparedChecksums& part : parts) write(part, file);
      return Status();
    });
  };
  const auto write_entry = [](const PreparedChecksums& part, std::int64_t position, NewFile& file) {
    const double value = part.coefficients.table_scale * part.table.at(position);
    file.write(&value, sizeof(value));
  };
  add("coefficients", DType::kF32, shapes.coefficients,
      [](const PreparedChecksums& part, NewFile& file) {
        file.write(part.coefficients.values, part.coefficients.columns * size_bytes(DType::kF32));
      });
  add("sums", DType::kF64, shapes.sums, [=](const PreparedChecksums& part, NewFile& file) {
    for (std::int64_t k = 0; k < part.table.depth; ++k) {
      for (int g = 0; g < part.table.groups; ++g)
        write_entry(part, part.table.sum_position(g, k), file);
    }
  });
  add("norms", DType::kF64, shapes.norms, [=](const PreparedChecksums& part, NewFile& file) {
    for (std::int64_t k = 0; k < part.table.depth; ++k)
      write_entry(part, part.table.norm_position(k), file);
  });
  add("measures", DType::kF64, shapes.measures, [](const PreparedChecksums& part, NewFile& file) {
    const Coefficients& x = part.coefficients;
    const std::array<double, ChecksumShapes::kMeasures> measures = {
        static_cast<double>(x.bits), x.column_norm, x.offset_norm, x.largest_offset};
    file.write(measures.data(), sizeof(measures));
  });
  if (!weights.detached) return Json::object();
  add("sentinel_offsets", DType::kF64, shapes.sentinel_offsets,
      [](const PreparedChecksums& part, NewFile& file) {
        file.write(part.sentinel_offsets.data(), part.sentinels.columns * size_bytes(DType::kF64));
      });
  add("sentinels", parts[0].sentinels.dtype, shapes.sentinels,
      [](const PreparedChecksums& part, NewFile& file) {
        file.write(part.sentinels.at(0, 0), sentinel_bytes(part));
      });
  return {{"sentinel_columns", shapes.sentinel_indices()}};
}

/// Puts a file's checksums in the place of those that `weights` were just prepared with.
inline Status restore_checksums(const Json& description, const ArchiveReader& archive,
                                const OperandState& weights) {
  constexpr double kMostBits = 52;
  const std::span parts = parts_of(weights);
  const ChecksumShapes shapes(parts);
  if (weights.detached && member(description, "sentinel_columns") != shapes.sentinel_indices())
    return bad_file("its checksums keep other columns than this release does");
  Status status;
  const auto copy = [&](const std::string& name, DType dtype, const Shape& shape, std::int64_t part,
                        void* destination) {
    const Result<TensorView> tensor = archive.tensor("checksums." + name, dtype);
    if (!tensor || tensor->shape != shape) {
      status = tensor ? bad_file("the file is damaged: its checksums do not fit the weights")
                      : tensor.status();
      return;
    }
    const std::int64_t bytes = element_count(shape) / shape[0] * size_bytes(dtype);
    std::copy_n(static_cast<const std::byte*>(tensor->data) + part * bytes, bytes,
                static_cast<std::byte*>(destination));
  };
  std::vector<double> sums(static_cast<std::size_t>(shapes.sums[1] * shapes.sums[2]));
  std::vector<double> largest_norms(static_cast<std::size_t>(shapes.norms[1]));
  std::vector<double> norms(sums.size());
  for (std::int64_t index = 0; index < std::ssize(parts); ++index) {
    // Nothing else has these weights yet.
    auto& part = const_cast<PreparedChecksums&>(parts[static_cast<std::size_t>(index)]);
    Coefficients& x = part.coefficients;
    std::array<double, ChecksumShapes::kMeasures> measures = {};
    copy("coefficients", DType::kF32, shapes.coefficients, index, x.values);
    copy("sums", DType::kF64, shapes.sums, index, sums.data());
    copy("norms", DType::kF64, shapes.norms, index, largest_norms.data());
    copy("measures", DType::kF64, shapes.measures, index, measures.data());
    if (weights.detached) {
      copy("sentinels", part.sentinels.dtype, shapes.sentinels, index,
           const_cast<std::byte*>(part.sentinels.at(0, 0)));
      copy("sentinel_offsets", DType::kF64, shapes.sentinel_offsets, index,
           part.sentinel_offsets.data());
    }
    MATCHECK_TRY(status);
    x.bits = is_within(measures[0], kMostBits) ? std::abs(static_cast<int>(measures[0])) : 0;
    x.column_norm = measures[1];
    x.offset_norm = measures[2];
    x.largest_offset = measures[3];
    for (std::size_t entry = 0; entry < norms.size(); ++entry)
      norms[entry] = largest_norms[entry / static_cast<std::size_t>(part.table.groups)];
    measure_coefficients(x);
    Encoder::store_table({Matrix::dense(part.sentinels.dtype, part.table.depth, x.columns),
                          x.values, part.table.groups, sums.data(), norms.data()},
                         part);
    // Another machine made the sums, so they are compared up to rounding.
    part.backend_name = {};
  }
  return {};
}

}  // namespace matcheck::detail::evidence
