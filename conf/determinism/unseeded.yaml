seeded: false
cudnn: false
algorithms: false
