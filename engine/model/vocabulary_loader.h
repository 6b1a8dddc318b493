// Loads a rank's rows of the embeddings and of the head, which may be one tensor.
#pragma once

#include "weft/engine/model/loading.h"

namespace weft {

struct VocabularyShard {
  std::unique_ptr<Stage> embedding;
  Linear head;
};

VocabularyShard load_vocabulary(const Loading& loading, const std::string& prefix);

}  // namespace weft
