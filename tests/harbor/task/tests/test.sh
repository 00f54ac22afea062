#!/bin/sh
reward=0
if [ "$(sh /app/greet.sh)" = "Hello, world" ] && [ "$(cat /app/greeting.txt)" = "Hello, world" ]; then
  reward=1
fi
echo $reward > /logs/verifier/reward.txt
