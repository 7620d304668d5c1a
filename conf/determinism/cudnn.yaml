seeded: true
cudnn: true
algorithms: false
