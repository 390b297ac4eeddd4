#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "matcheck/runtime/detail/shard_sum.h"
#include "matcheck/runtime/sharded.h"
#include "matcheck/verify/expectation-inl.h"

namespace matcheck::detail::inline MATCHECK_MODE {

inline constexpr std::string_view kShardedCall = "expect_sharded";

inline Result<SharedBlock> expect_own_shard(const Operation& operation, ExpectOptions options,
                                            Context& context) noexcept {
  options.probe = Probe::kSharded;
  if (probe_for(Call(operation).weights, options, DeviceKind::kCpu).probe != Probe::kSharded) {
    return invalid(kShardedCall,
                   "the weights have another probe; expected Probe::kSharded in their "
                   "PrepareOptions");
  }
  return build_expectation(operation, options, context);
}

inline Status reduce_over_ranks(AllReduce all_reduce, std::span<double> values) {
  if (values.empty() || all_reduce(values)) return {};
  return failure(StatusCode::kDeviceError, kShardedCall,
                 "all_reduce returned false; expected it to add over all ranks");
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<Expectation> expect_sharded(const Operation& operation, AllReduce all_reduce,
                                                const ExpectOptions& options, Context& context) {
  using detail::kShardedCall;
  using detail::ShardHeader;
  const Result<detail::SharedBlock> block = detail::expect_own_shard(operation, options, context);
  Status status = block.status();
  detail::ExpectationState* state = nullptr;
  std::span<double> buffer;
  if (status.ok()) {
    // Nobody else has seen the block yet.
    state = const_cast<detail::ExpectationState*>(&block->front<detail::ExpectationState>());
    const std::int64_t size = detail::ShardSum(*state).size();
    status = detail::divide_scratch(kShardedCall, context, [&](detail::Arena& arena) {
      if (auto* const data = arena.take<double>(size))
        buffer = {data, static_cast<std::size_t>(size)};
    });
  }

  const ShardHeader own(status.ok() ? state : nullptr);
  ShardHeader header = own;
  MATCHECK_TRY(detail::reduce_over_ranks(all_reduce, header.values));
  MATCHECK_TRY(status);
  if (header.values[ShardHeader::kFailures] != 0) {
    return detail::invalid(kShardedCall, "it failed on {} other ranks; expected all to succeed",
                           detail::NumberText{header.values[ShardHeader::kFailures]});
  }
  if (!header.agrees_with(own)) {
    return detail::invalid(kShardedCall,
                           "the ranks differ; expected the same output shape, dtypes, alpha, "
                           "groups and seed on all, and an all_reduce that sums");
  }

  detail::ShardSum(*state).pack(buffer.data());
  MATCHECK_TRY(detail::reduce_over_ranks(all_reduce, buffer));
  detail::ShardSum(*state).unpack(buffer.data(), header);
  return Expectation(*block);
}

MATCHECK_API Result<Expectation> expect_sharded(const Operation& operation, AllReduce all_reduce,
                                                const ExpectOptions& options) {
  Context context;
  return expect_sharded(operation, all_reduce, options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
