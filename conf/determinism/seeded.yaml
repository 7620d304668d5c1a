seeded: true
cudnn: false
algorithms: false
