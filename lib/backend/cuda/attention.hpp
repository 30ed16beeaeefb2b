#pragma once

#include "backend/cuda/context.hpp"

namespace ds::cuda {

Kernel unfused_attention(const Context& context, const AttentionOperands& op, cudaStream_t stream);
// Nothing for heads that are too wide, or that 4 does not divide. Its statistics and its mask are the unfused kernel's.
Kernel fp32_attention(const Context& context, const AttentionOperands& op, cudaStream_t stream);

// cuDNN's fused attention, forward or backward as the operands say.
class FusedAttention {
 public:
  explicit FusedAttention(const Context& context);
  ~FusedAttention();

  // Nothing unless cuDNN has both directions: dropout's mask must be the same in the two.
  std::optional<Kernel> make(const AttentionOperands& op, const Call& call);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// What cuDNN reads on the device, at the start of the workspace.
struct FusedAttentionInputs {
  static constexpr Size bytes = 1 << 20;
  std::int64_t seed;
  std::int64_t padding;
  std::int64_t offset;
};

// Also writes the full length for each sample to `query_lengths`.
void prepare_fused_attention(cudaStream_t stream, const AttentionOperands& op, FusedAttentionInputs* inputs,
                             std::int32_t* query_lengths);

}  // namespace ds::cuda
