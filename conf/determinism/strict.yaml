seeded: true
cudnn: true
algorithms: true
