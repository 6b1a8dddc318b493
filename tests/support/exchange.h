// What the front-end does for a group's set-up, among ranks that are threads or forks of the test.
#pragma once

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <new>
#include <string>
#include <vector>

namespace weft::test {

class Exchange {
 public:
  explicit Exchange(int ranks)
      : ranks_(ranks),
        board_(new(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
                        -1, 0)) Board) {
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board_->barrier, &shared, ranks);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { munmap(board_, sizeof(Board)); }

  // Returns every rank's offer.
  std::vector<std::string> all_gather(int rank, const std::string& offer) {
    Offer& own = board_->offers.at(rank);
    own.size = offer.copy(own.bytes.data(), own.bytes.size());
    wait_for_all();
    std::vector<std::string> offers(ranks_);
    for (int i = 0; i < ranks_; ++i) {
      offers[i].assign(board_->offers[i].bytes.data(), board_->offers[i].size);
    }
    wait_for_all();
    return offers;
  }

  void wait_for_all() { pthread_barrier_wait(&board_->barrier); }

 private:
  struct Offer {
    std::size_t size;
    std::array<char, 4096> bytes;
  };
  struct Board {
    pthread_barrier_t barrier;
    std::array<Offer, 8> offers;
  };

  int ranks_;
  Board* board_;
};

}  // namespace weft::test
