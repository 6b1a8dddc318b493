// What penalties, biases and min_tokens need to know of each slot's tokens, kept on the device.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/executor/mailbox.h"
#include "weft/engine/executor/slots.h"

namespace weft {

// Whether a sequence of this length still has any use for records.
bool uses_records(const SamplingParams& sampling, int min_length, int length);

class RecordKeeper {
 public:
  RecordKeeper(Device& device, const StepLimits& limits);

  SlotRecords records() const;
  // Starts the records of those admitted sequences that use any.
  void enqueue(std::span<const Admission> admissions, Stream& stream);

 private:
  void add_entries(const Admission& admission);

  int vocab_size_;
  Buffer records_;
  Buffer biases_;
  Mailbox mailbox_;
  std::vector<WriteRecords::Slot> slots_;
  std::vector<WriteRecords::Entry> entries_;
  std::vector<int> entry_of_;  // By token, for the admission at hand; otherwise -1.
};

}  // namespace weft
