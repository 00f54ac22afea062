make push
