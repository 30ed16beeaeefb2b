#pragma once

#include "data/dataset.hpp"
#include "train/step_plan.hpp"

namespace ds {

// A planned program with memory, kernels and a way to send it samples.
class BoundProgram {
 public:
  // The plan and the memory must outlive it.
  BoundProgram(Backend& backend, const PlannedProgram& planned, const Scalars& scalars, const Addresses& addresses,
               const PrepareOptions& options);

  // Throws unless the batch has `samples` valid samples for each input. Returns how many items each loss term counts.
  decltype(StepInputs::counts) check(const Batch& batch, std::int64_t samples) const;
  // Sends one micro-batch, and either all of `inputs` or only its random keys.
  void feed(const Batch& batch, std::int64_t micro_batch, const StepInputs& inputs, bool whole_inputs);
  Executable& executable() { return *executable_; }
  const Addresses& addresses() const { return addresses_; }

 private:
  // The host fills one slot while the device still reads others.
  struct Slot {
    Memory staging;
    MarkerPtr read;
  };

  Backend& backend_;
  const Trace& trace_;
  std::vector<Input> used_inputs_;
  Addresses addresses_;
  std::byte* step_inputs_;
  std::shared_ptr<Executable> executable_;
  std::array<Slot, 3> slots_;
  std::size_t turn_ = 0;
};

}  // namespace ds
