#include "weft/server/http/relay.h"

#include "weft/server/http/answer_writer.h"

namespace weft::http {
namespace {

// Of a Progress that takes about a millisecond to write.
constexpr std::size_t kLargeEntries = 1000;

bool is_large(const Progress& progress) {
  std::size_t entries = 0;
  for (const Delta& delta : progress.deltas) {
    const std::size_t alternatives = delta.tokens.empty() ? 0 : delta.tokens.back().top.size();
    entries += 1 + delta.text.size() / 100 + delta.tokens.size() * (1 + alternatives);
  }
  return entries > kLargeEntries;
}

// The buffer owns its relay. The front-end holds the buffer until the answer has ended, and each
// piece holds it until it has been sent. One piece at most is under way, so nothing needs a lock.
class Relay {
 public:
  Relay(AnswerWriter writer, std::shared_ptr<Responder> responder,
        std::shared_ptr<WriterThreads> threads)
      : writer_(std::move(writer)),
        responder_(std::move(responder)),
        threads_(std::move(threads)) {}

  void follow(const std::shared_ptr<AnswerBuffer>& answer) {
    answer_ = answer;
    on_abandon_.emplace(responder_->abandoned(), [weak = answer_] {
      if (const auto held = weak.lock()) held->cancel();
    });
  }

  void take_next() {
    const std::shared_ptr<AnswerBuffer> answer = answer_.lock();
    std::optional<Progress> progress = answer->take();
    if (!progress) return;
    TaskQueue& queue = is_large(*progress) ? threads_->large : threads_->small;
    queue.post([this, answer, progress = std::move(*progress)] { send(progress, answer); });
  }

 private:
  void send(const Progress& progress, const std::shared_ptr<AnswerBuffer>& answer) {
    if (responder_->abandoned().stop_requested()) return;
    Piece piece;
    try {
      piece = writer_.write(progress);
    } catch (const std::exception& error) {
      answer->cancel();
      piece = writer_.write(ApiError::from(error));
    }
    if (!piece.last) piece.on_sent = [this, answer] { take_next(); };
    responder_->send(std::move(piece));
  }

  AnswerWriter writer_;
  std::shared_ptr<Responder> responder_;
  std::shared_ptr<WriterThreads> threads_;
  std::weak_ptr<AnswerBuffer> answer_;
  std::optional<std::stop_callback<std::function<void()>>> on_abandon_;
};

}  // namespace

void generate_and_relay(GenerationBody generation, Frontend& frontend,
                        std::shared_ptr<Responder> responder,
                        std::shared_ptr<WriterThreads> threads) {
  const auto relay = std::make_shared<Relay>(AnswerWriter(generation, frontend.model()),
                                             std::move(responder), std::move(threads));
  const auto answer =
      std::make_shared<AnswerBuffer>(generation.form.stream ? Delivery::kStream : Delivery::kWhole,
                                     [relay] { relay->take_next(); });
  relay->follow(answer);
  frontend.generate(std::move(generation.request), answer);
}

}  // namespace weft::http
