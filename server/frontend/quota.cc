#include "weft/server/frontend/quota.h"

namespace weft {

Quota::Share Quota::take(std::size_t amount) {
  std::size_t before = *in_use_;
  do {
    if (amount > total_ - before) return nullptr;
  } while (!in_use_->compare_exchange_weak(before, before + amount));
  return {in_use_.get(), [in_use = in_use_, amount](void*) { *in_use -= amount; }};
}

}  // namespace weft
