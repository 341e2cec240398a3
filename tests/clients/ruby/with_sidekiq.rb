# Sidekiq. See ../README.md.

QUEUES = %w[default urgent].freeze

# A worker is Sidekiq's own program, which loads this file again.
if __FILE__ == $PROGRAM_NAME
  library, _mode, _settings, address = ARGV
  ENV["REDIS_URL"] = "redis://#{address}"
  queues = QUEUES.map { |queue| "--queue=#{queue}" }
  exec("sidekiq", "--require", File.expand_path(__FILE__), *queues) if library.end_with?("-worker")
end

require "sidekiq"

Sidekiq.logger = Sidekiq::Logger.new($stderr, level: :warn)
Redis.silence_deprecations = true

class Run
  include Sidekiq::Worker

  def perform(number)
    Sidekiq.redis { |redis| redis.rpush("ran", number) }
  end
end

unless Sidekiq.server?
  $stdout.sync = true
  $stdin.each_line do |line|
    first, count = line.split.drop(1).map { Integer(_1) }
    (first...first + count).each { |number| Run.set(queue: QUEUES[number % QUEUES.size]).perform_async(number) }
    puts "ok #{count}"
  rescue StandardError => error
    puts "error #{error.inspect}"
  end
end
